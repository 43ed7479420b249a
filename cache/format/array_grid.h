/* The geometry of a chunked array: its bands, and which bytes of which chunks a span takes. */
#ifndef EFS_FORMAT_ARRAY_GRID_H
#define EFS_FORMAT_ARRAY_GRID_H

#include "cache/format/array.h"

/* Dimensions are in the dataset's order. One more follows them, for the bytes of an element. */
#define EFS_GRID_MAX_AXES (EFS_ARRAY_MAX_RANK + 1)

struct efs_grid {
    unsigned rank;
    bool channels_last;
    uint64_t size_bytes, chunk_bytes;
    uint64_t shape[EFS_GRID_MAX_AXES], chunk[EFS_GRID_MAX_AXES];
    uint64_t across[EFS_GRID_MAX_AXES]; /* how many chunks cover the shape */
    /* The bytes from one index to the next in the dataset, in the view and in a chunk. */
    uint64_t stride[EFS_GRID_MAX_AXES], view_stride[EFS_GRID_MAX_AXES];
    uint64_t chunk_stride[EFS_GRID_MAX_AXES];
    uint8_t order[EFS_GRID_MAX_AXES]; /* the dimensions as the view has them */
};

/* Returns false if the array is empty, too large or makes no sense. A contiguous array is given
 * chunks of a handy size, each of which is one run of its bytes. */
bool efs_grid_init(struct efs_grid *g, const struct efs_array *array);

/* `divisible` says that any part of a chunk can be read without the rest. */
void efs_grid_bands(const struct efs_grid *g, bool divisible, uint64_t *period_bytes,
                    uint64_t *band_bytes);

/* A range of the view that is not empty, by the indexes of its first and last bytes. */
struct efs_grid_span {
    uint64_t first[EFS_GRID_MAX_AXES], last[EFS_GRID_MAX_AXES];
    uint64_t first_chunk, last_chunk; /* no chunk with a number outside these meets the span */
};
void efs_grid_span(const struct efs_grid *g, uint64_t offset, uint64_t length,
                   struct efs_grid_span *span);

/* The part of the array that one chunk holds. */
struct efs_grid_box {
    uint64_t origin[EFS_GRID_MAX_AXES], extent[EFS_GRID_MAX_AXES];
    uint64_t offset, view_offset; /* of the origin, in the dataset and in the view */
    bool partial;                 /* the chunk reaches past the shape */
};
void efs_grid_box(const struct efs_grid *g, uint64_t number, struct efs_grid_box *box);

/* How many of a chunk's bytes the span takes. If any, they lie from `begin` to `end` in it. */
struct efs_grid_share {
    uint64_t bytes, begin, end;
};
struct efs_grid_share efs_grid_share(const struct efs_grid *g, const struct efs_grid_box *box,
                                     const struct efs_grid_span *span);

#endif
