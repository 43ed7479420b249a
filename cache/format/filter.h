/* Undoes the HDF5 filters that are common in datasets, one at a time and without libhdf5. Neither a
 * filter's values nor its bytes are trusted. */
#ifndef EFS_FORMAT_FILTER_H
#define EFS_FORMAT_FILTER_H

#include "cache/util/error.h"

enum efs_filter_id {
    EFS_FILTER_DEFLATE = 1,
    EFS_FILTER_SHUFFLE = 2,
    EFS_FILTER_FLETCHER32 = 3,
    EFS_FILTER_LZF = 32000,
    EFS_FILTER_BLOSC = 32001,
    EFS_FILTER_LZ4 = 32004,
    EFS_FILTER_BITSHUFFLE = 32008,
    EFS_FILTER_ZSTD = 32015,
};

#define EFS_FILTER_MAX_VALUES 8
#define EFS_FLETCHER32_BYTES 4

struct efs_filter {
    uint32_t id, value_count;
    uint32_t values[EFS_FILTER_MAX_VALUES]; /* the first of its cd_values */
};

/* Whether it can be undone here, with these values. */
bool efs_filter_known(const struct efs_filter *filter);
/* A known filter that does not compress gives at most as many bytes as it is given. */
bool efs_filter_compresses(const struct efs_filter *filter);

/* What is worth keeping from one call to the next. Start from zero. One thread at a time. */
struct efs_filter_tools {
    struct libdeflate_decompressor *deflate;
    struct ZSTD_DCtx_s *zstd;
    uint8_t *block;
    size_t block_bytes;
};
void efs_filter_free_tools(struct efs_filter_tools *tools);

struct efs_filter_job {
    const uint8_t *in;
    size_t in_bytes;
    /* Apart from `in`; but for fletcher32 it may be NULL, as the result is the start of `in`. */
    uint8_t *out;
    size_t capacity;
    size_t out_bytes; /* set on success */
};

/* Returns 0, -ENOSPC if the result is over `capacity`, -EBADMSG, -ENOTSUP or -ENOMEM. The text of
 * the middle three is only the cause, such as "its deflate stream is invalid". */
int efs_filter_undo(struct efs_filter_tools *tools, const struct efs_filter *filter,
                    struct efs_filter_job *job, struct efs_error *err);

#endif
