/* The records at the end of a zip: where its directory is, and what an entry of it says. */
#ifndef EFS_FORMAT_ZIP_RECORDS_H
#define EFS_FORMAT_ZIP_RECORDS_H

#include "cache/format/reader.h"

#define EFS_ZIP_REMEDY "fetch or pack it again"

#define EFS_ZIP_LOCAL_SIGNATURE "PK\3\4"
#define EFS_ZIP_LOCAL_BYTES 30
#define EFS_ZIP_ENTRY_BYTES 46
#define EFS_ZIP_MAX_ENTRY_BYTES (EFS_ZIP_ENTRY_BYTES + 3 * UINT16_MAX)

enum efs_zip_method {
    EFS_ZIP_STORED = 0,
    EFS_ZIP_DEFLATED = 8,
};

static inline uint16_t efs_zip_16(const uint8_t *at)
{
    return (uint16_t)(at[0] | at[1] << 8);
}

static inline uint32_t efs_zip_32(const uint8_t *at)
{
    return efs_zip_16(at) | (uint32_t)efs_zip_16(at + 2) << 16;
}

static inline uint64_t efs_zip_64(const uint8_t *at)
{
    return efs_zip_32(at) | (uint64_t)efs_zip_32(at + 4) << 32;
}

struct efs_zip_directory {
    uint64_t offset, length, count;
    uint64_t shift;   /* bytes put before the archive, which its own offsets do not count */
    bool count_wraps; /* it has only 16 bits, which some writers let overflow */
    bool has_end;     /* there is an end record, even if it is no good */
};

/* Returns 1, or 0 and in *err why there is none, or a failure to read. */
int efs_zip_find_directory(struct efs_reader *reader, struct efs_zip_directory *out,
                           struct efs_error *err);

/* The pointers are into the record. */
struct efs_zip_entry {
    size_t record_bytes;
    uint64_t header_offset, stored_bytes, size_bytes;
    uint32_t crc;
    uint16_t method, name_bytes, extra_bytes, unicode_name_bytes;
    const uint8_t *name, *unicode_name; /* the second may be NULL */
    int64_t mtime_s;
    bool encrypted, utf8, from_windows, marked_directory, link;
};

/* Returns 0, -EAGAIN if the record is longer than `length`, or -EBADMSG. */
int efs_zip_read_entry(const uint8_t *record, size_t length, struct efs_zip_entry *out);

/* Code page 437 takes up to three bytes a character in UTF-8. */
#define EFS_ZIP_MAX_PATH_BYTES (3 * UINT16_MAX + 1)

/* Writes the entry's path, by the rules in docs/archives.md. False if its name has a NUL. */
bool efs_zip_path(const struct efs_zip_entry *entry, char *path);

#endif
