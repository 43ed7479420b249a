/* The codec of an HDF5 dataset that the daemon decodes itself: the array in C order, with its
 * elements as the file has them. */
#ifndef EFS_FORMAT_ARRAY_H
#define EFS_FORMAT_ARRAY_H

#include "cache/format/builder.h"
#include "cache/format/filter.h"
#include "cache/format/format.h"

#define EFS_ARRAY_MAX_RANK 32
#define EFS_ARRAY_MAX_FILTERS 6

enum efs_array_flags {
    EFS_ARRAY_RAW_EDGES = 1, /* partial edge chunks are stored unfiltered, whatever their mask */
    /* No table, chunks or filters: the array lies at `address`. Only with the next flag. */
    EFS_ARRAY_CONTIGUOUS = 2,
    /* The dataset is (N, C, H, W) of single bytes, and the view is (N, H, W, C). */
    EFS_ARRAY_CHANNELS_LAST = 4,
};

/* A view's parameters are this, and then one element: the fill value. */
struct efs_array {
    uint32_t rank, element_bytes, flags, filter_count;
    uint64_t address;
    uint64_t shape[EFS_ARRAY_MAX_RANK], chunk[EFS_ARRAY_MAX_RANK];
    struct efs_filter filters[EFS_ARRAY_MAX_FILTERS]; /* in the order in which they were applied */
};

/* A table's payload is one of these for each chunk that was written, by ascending number. */
struct efs_array_chunk {
    uint64_t number;  /* its place, in C order, in the grid of chunks that covers `shape` */
    uint64_t address; /* in the container, so counting the user block */
    uint32_t stored_bytes, filter_mask;
};

/* Whether the daemon can undo the filter. */
bool efs_array_knows_filter(const struct efs_filter *filter);

/* Sets the codec, size, bands and flags of the view of an array that is not empty. Returns false if
 * it is too large for one, or a chunk takes 4 GiB or more. A view that names no table has no chunk
 * written. */
bool efs_array_plan_view(const struct efs_array *array, struct efs_view_plan *view);

int efs_array_scratch_bytes(const struct efs_decoding *job, uint64_t *bytes, struct efs_error *err);
int efs_array_decode(const struct efs_decoding *job, struct efs_error *err);

#endif
