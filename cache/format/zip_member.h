/* One member of a zip: the parameters of its view, and reading it. */
#ifndef EFS_FORMAT_ZIP_MEMBER_H
#define EFS_FORMAT_ZIP_MEMBER_H

#include "cache/format/zip.h"
#include "cache/format/zip_records.h"

/* A member that takes no more scratch is decoded whole. Even the least --memory has that much. */
#define EFS_ZIP_WHOLE_BYTES EFS_MIB
#define EFS_ZIP_BAND_BYTES EFS_MIB

struct efs_zip_member {
    uint64_t header_offset, stored_bytes;
    uint32_t crc;
    uint16_t method;
    uint16_t header_bytes; /* of the local header; a guess, which is better too high than too low */
};

/* What efs_zip_read_whole() needs. Both sizes must be below 2^62. */
static inline uint64_t efs_zip_whole_bytes(const struct efs_zip_member *m, uint64_t size_bytes)
{
    return m->header_bytes + m->stored_bytes + (m->method == EFS_ZIP_DEFLATED ? size_bytes : 0);
}

/* A member on its way. The functions below fail with the reader's error, -ENOMEM, or -EBADMSG; only
 * the last sets `damaged`. */
struct efs_zip_reading {
    const struct efs_zip_member *member;
    const char *name;
    uint64_t size_bytes;
    struct efs_reader *reader;
    struct efs_error *err;
    bool damaged;
};

int efs_zip_damaged(struct efs_zip_reading *r, const char *what);

/* Where the data begin, given the first EFS_ZIP_LOCAL_BYTES of the local header. */
int efs_zip_data_offset(struct efs_zip_reading *r, const uint8_t *header, uint64_t *offset);

/* Leaves the member's bytes, checked, at *bytes in `scratch`. */
int efs_zip_read_whole(struct efs_zip_reading *r, uint8_t *scratch, const uint8_t **bytes);

/* For a deflated member that is too large for that. */
#define EFS_ZIP_STREAM_SCRATCH_BYTES (896 * EFS_KIB)
int efs_zip_stream(struct efs_zip_streams *streams, struct efs_zip_reading *r,
                   const struct efs_decoding *job);

#endif
