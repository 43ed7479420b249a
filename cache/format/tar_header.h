/* The parts of a tar that describe a member, as pure functions of their bytes. */
#ifndef EFS_FORMAT_TAR_HEADER_H
#define EFS_FORMAT_TAR_HEADER_H

#include "cache/format/tar.h"
#include "cache/util/buffer.h"

struct efs_tar_run_fields {
    char offset[12], length[12];
};

struct efs_tar_header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8];
    char type, link[100], magic[6], version[2], user[32], group[32], major[8], minor[8];
    union {
        char prefix[155];
        struct {
            char unused[41];
            struct efs_tar_run_fields runs[4];
            char more_runs, real_size[12], padding[17];
        } gnu;
    };
};

/* The blocks that follow an old GNU sparse header while `more_runs` is set. */
struct efs_tar_more_runs {
    struct efs_tar_run_fields runs[21];
    char more_runs, padding[7];
};

/* A stretch of a sparse file that is stored. */
struct efs_tar_run {
    uint64_t offset, length;
};

struct efs_tar_number {
    bool given;
    int64_t value;
};

/* What pax records and GNU long names say in place of a header's fields. An empty text is one that
 * is not given. */
struct efs_tar_overrides {
    struct efs_buffer path, link, sparse_path;
    struct efs_tar_number size, mtime_s;
    struct efs_tar_number real_size; /* given for a sparse file */
    struct efs_tar_number sparse_major;
    struct efs_buffer runs; /* of efs_tar_run, as single numbers */
};

void efs_tar_overrides_init(struct efs_tar_overrides *o, size_t limit_bytes);
void efs_tar_overrides_clear(struct efs_tar_overrides *o);
void efs_tar_overrides_free(struct efs_tar_overrides *o);

/* Reads a field in octal or base 256. */
bool efs_tar_field(const char *field, size_t length, int64_t *value);

/* Takes a decimal number below 2^63 from the start of *text. */
bool efs_tar_decimal(const char **text, int64_t *value);

/* These return 0, -EBADMSG, or a buffer's error. */
int efs_tar_set_text(struct efs_buffer *to, const char *text);
int efs_tar_add_runs(struct efs_tar_overrides *o, const struct efs_tar_run_fields *runs,
                     size_t count);
/* A NUL must follow the records, which are changed. */
int efs_tar_read_pax(struct efs_tar_overrides *o, char *records, size_t length);

#endif
