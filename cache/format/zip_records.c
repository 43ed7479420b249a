/* Finds a zip's central directory, and reads its entries. */
#include "cache/format/zip_records.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define END_BYTES 22
#define LOCATOR_BYTES 20
#define END_64_BYTES 56
/* Room for the longest comment, and for the zip64 records before it. */
#define TAIL_BYTES (UINT16_MAX + END_BYTES + LOCATOR_BYTES + 1024)

struct tail {
    uint8_t *bytes;
    size_t length;
    uint64_t offset;
    bool begins_with_member; /* the container does */
    const char *doubt;       /* about the last end record in it, if that is no good */
};

/* The zip64 end record of the locator at `locator`, or NULL. */
static const uint8_t *find_end_64(const struct tail *t, size_t locator)
{
    if (locator < END_64_BYTES)
        return NULL;
    /* The stated place is wrong after a prefix, and the usual one if the record is extended. */
    uint64_t places[] = {locator - END_64_BYTES, efs_zip_64(t->bytes + locator + 8) - t->offset};
    for (size_t i = 0; i < EFS_COUNT(places); i++)
        if (places[i] <= locator - END_64_BYTES && memcmp(t->bytes + places[i], "PK\6\6", 4) == 0)
            return t->bytes + places[i];
    return NULL;
}

static bool only_zeros_from(const struct tail *t, size_t at)
{
    while (at < t->length && t->bytes[at] == 0)
        at++;
    return at == t->length;
}

/* Returns why the end record at `at` is not the container's, or NULL. */
static const char *read_end(const struct tail *t, size_t at, struct efs_zip_directory *d)
{
    const uint8_t *end = t->bytes + at, *end_64 = NULL;
    if (at >= LOCATOR_BYTES && memcmp(end - LOCATOR_BYTES, "PK\6\7", 4) == 0)
        end_64 = find_end_64(t, at - LOCATOR_BYTES);
    uint32_t disk = end_64 ? efs_zip_32(end_64 + 16) : efs_zip_16(end + 4);
    uint64_t stated_offset = end_64 ? efs_zip_64(end_64 + 48) : efs_zip_32(end + 16);
    uint64_t directory_end = t->offset + (uint64_t)((end_64 ? end_64 : end) - t->bytes);
    d->length = end_64 ? efs_zip_64(end_64 + 40) : efs_zip_32(end + 12);
    d->count = end_64 ? efs_zip_64(end_64 + 32) : efs_zip_16(end + 10);
    d->count_wraps = !end_64;
    if (disk != 0)
        return "it is one part of a split zip; join the parts with zip -s 0";
    if (d->length > directory_end || stated_offset > directory_end - d->length)
        return "the zip's end record is damaged, or bytes before it are missing; " EFS_ZIP_REMEDY;
    d->offset = directory_end - d->length;
    d->shift = d->offset - stated_offset;
    /* A cut zip may well end with another that is stored in it, and must not pass for that one. */
    if (d->shift && (t->begins_with_member || d->length == 0 ||
                     !only_zeros_from(t, at + END_BYTES + efs_zip_16(end + 20))))
        return "the zip's directory is not where its end record says, so it is cut short, joined "
               "to another, or over 4 GiB without zip64; " EFS_ZIP_REMEDY;
    return NULL;
}

static bool search_tail(struct tail *t, struct efs_zip_directory *d)
{
    for (size_t end = t->length; end >= END_BYTES; end--) {
        if (memcmp(t->bytes + end - END_BYTES, "PK\5\6", 4) != 0)
            continue;
        d->has_end = true;
        const char *doubt = read_end(t, end - END_BYTES, d);
        if (!doubt)
            return true;
        if (!t->doubt)
            t->doubt = doubt;
    }
    return false;
}

static int read_both_ends(struct efs_reader *r, struct tail *t, struct efs_error *err)
{
    char start[4];
    if (t->length < END_BYTES)
        return 0;
    r->expect(r, EFS_CONTAINER_OBJECT, 0, sizeof start);
    int rc = r->read(r, EFS_CONTAINER_OBJECT, t->offset, t->length, t->bytes, err);
    if (rc == 0)
        rc = r->read(r, EFS_CONTAINER_OBJECT, 0, sizeof start, start, err);
    t->begins_with_member = rc == 0 && memcmp(start, EFS_ZIP_LOCAL_SIGNATURE, sizeof start) == 0;
    return rc;
}

int efs_zip_find_directory(struct efs_reader *reader, struct efs_zip_directory *out,
                           struct efs_error *err)
{
    struct tail t = {.bytes = malloc(TAIL_BYTES),
                     .length = efs_min(reader->size_bytes, TAIL_BYTES)};
    if (!t.bytes)
        return efs_fail_memory(err);
    t.offset = reader->size_bytes - t.length;
    int rc = read_both_ends(reader, &t, err);
    if (rc == 0)
        rc = search_tail(&t, out);
    if (rc == 0)
        efs_error_set(err, -EBADMSG, "%s",
                      t.doubt ? t.doubt
                              : "it does not end with a zip's directory, so it is cut short or "
                                "no zip; " EFS_ZIP_REMEDY);
    free(t.bytes);
    return rc;
}

/* The zip64 field has a value for each of these that did not fit. */
static bool read_zip64(const uint8_t *field, size_t length, struct efs_zip_entry *e)
{
    uint64_t *values[] = {&e->size_bytes, &e->stored_bytes, &e->header_offset};
    for (size_t i = 0, at = 0; i < EFS_COUNT(values); i++) {
        if (*values[i] != UINT32_MAX)
            continue;
        if (length - at < sizeof(uint64_t))
            return false;
        *values[i] = efs_zip_64(field + at);
        at += sizeof(uint64_t);
    }
    return true;
}

static bool read_extra_field(uint16_t id, const uint8_t *field, uint16_t length,
                             struct efs_zip_entry *e)
{
    enum {
        ZIP64 = 0x0001,
        UNIX_TIMES = 0x5455,
        UNICODE_PATH = 0x7075
    };
    if (id == UNIX_TIMES && length >= 5 && field[0] & 1)
        e->mtime_s = (int32_t)efs_zip_32(field + 1);
    /* Its checksum is of the plain name, and tells whether that has been changed since. */
    if (id == UNICODE_PATH && length > 5 && field[0] == 1 &&
        efs_zip_32(field + 1) == libdeflate_crc32(0, e->name, e->name_bytes)) {
        e->unicode_name = field + 5;
        e->unicode_name_bytes = length - 5;
    }
    return id != ZIP64 || read_zip64(field, length, e);
}

static bool read_extra(const uint8_t *extra, struct efs_zip_entry *e)
{
    for (size_t at = 0; at + 4 <= e->extra_bytes;) {
        uint16_t length = efs_zip_16(extra + at + 2);
        if (length > e->extra_bytes - at - 4)
            break; /* some writers pad with anything */
        if (!read_extra_field(efs_zip_16(extra + at), extra + at + 4, length, e))
            return false;
        at += 4 + (size_t)length;
    }
    return true;
}

/* It has no zone. UTC keeps an index the same wherever it is made. */
static int64_t dos_time(uint16_t date, uint16_t time)
{
    struct tm parts = {.tm_year = 80 + (date >> 9),
                       .tm_mon = (date >> 5 & 15) - 1,
                       .tm_mday = date & 31,
                       .tm_hour = time >> 11,
                       .tm_min = time >> 5 & 63,
                       .tm_sec = (time & 31) * 2};
    return date ? timegm(&parts) : 0;
}

static void read_attributes(uint8_t host, uint32_t attributes, struct efs_zip_entry *e)
{
    enum {
        FAT = 0,
        UNIX = 3,
        NTFS = 10,
        NTFS_BY_INFO_ZIP = 11,
        VFAT = 14,
        MACOS = 19,
        DOS_DIRECTORY = 0x10
    };
    uint32_t mode = host == UNIX || host == MACOS ? attributes >> 16 : 0;
    e->from_windows = host == FAT || host == NTFS || host == NTFS_BY_INFO_ZIP || host == VFAT;
    e->link = S_ISLNK(mode);
    e->marked_directory = S_ISDIR(mode) || (e->from_windows && attributes & DOS_DIRECTORY);
}

int efs_zip_read_entry(const uint8_t *record, size_t length, struct efs_zip_entry *out)
{
    enum {
        ENCRYPTED = 1,
        UTF8 = 1 << 11
    };
    if (length < EFS_ZIP_ENTRY_BYTES)
        return -EAGAIN;
    if (memcmp(record, "PK\1\2", 4) != 0)
        return -EBADMSG;
    struct efs_zip_entry e = {.encrypted = efs_zip_16(record + 8) & ENCRYPTED,
                              .utf8 = efs_zip_16(record + 8) & UTF8,
                              .method = efs_zip_16(record + 10),
                              .crc = efs_zip_32(record + 16),
                              .stored_bytes = efs_zip_32(record + 20),
                              .size_bytes = efs_zip_32(record + 24),
                              .name_bytes = efs_zip_16(record + 28),
                              .extra_bytes = efs_zip_16(record + 30),
                              .header_offset = efs_zip_32(record + 42),
                              .name = record + EFS_ZIP_ENTRY_BYTES};
    e.record_bytes =
        (size_t)EFS_ZIP_ENTRY_BYTES + e.name_bytes + e.extra_bytes + efs_zip_16(record + 32);
    if (e.record_bytes > length)
        return -EAGAIN;
    if (!read_extra(e.name + e.name_bytes, &e))
        return -EBADMSG;
    if (e.mtime_s == 0)
        e.mtime_s = dos_time(efs_zip_16(record + 14), efs_zip_16(record + 12));
    read_attributes(record[5], efs_zip_32(record + 38), &e);
    *out = e;
    return 0;
}
