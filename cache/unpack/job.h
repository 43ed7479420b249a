/* A decoding job: a span of a view. It stays open for more chunks while its input is fetched and
 * inflated, and is *bound* by its first byte of output. Private to this directory. */
#ifndef EFS_UNPACK_JOB_H
#define EFS_UNPACK_JOB_H

#include "cache/unpack/decoder.h"

struct efs_band_job {
    struct efs_task task;
    struct efs_link in_view;
    struct efs_bands *bands;
    struct efs_fetcher *fetcher;
    struct efs_view *view;
    struct efs_range span;
    bool urgent, is_submitted, is_bound;

    /* The thread's own. */
    struct efs_sink sink;
    struct efs_range placed; /* the chunk of the latest place */
    uint8_t *placed_bytes;
    bool lacks_memory;
    struct efs_held **held; /* NULL, or for each chunk the slot in which it is to wait, if any */

    /* Guarded by the monitor until the job is bound. */
    uint64_t first_index;
    size_t count;
    struct efs_chunk *chunks[]; /* by index; NULL where it fills none */
};

#endif
