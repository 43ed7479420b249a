/* Copies decoded chunks to their places in a sink. */
#ifndef EFS_FORMAT_ARRAY_SCATTER_H
#define EFS_FORMAT_ARRAY_SCATTER_H

#include "cache/format/array_grid.h"

/* Start from the first two fields. */
struct efs_scatter {
    const struct efs_decoding *job;
    const struct efs_grid *grid;
    /* The sink's latest answer, which is for the view's bytes from `begin` to `end`. */
    uint8_t *place;
    uint64_t begin, end;
};

/* `bytes` are the chunk's from `skipped_bytes`, and include all that the job's span takes. */
void efs_scatter_chunk(struct efs_scatter *s, const struct efs_grid_box *box, const uint8_t *bytes,
                       uint64_t skipped_bytes);

/* Whether any byte of the box has a place. This asks the sink too. */
bool efs_scatter_wants(struct efs_scatter *s, const struct efs_grid_box *box);

/* Sets every element of the span. */
void efs_scatter_fill(struct efs_scatter *s, const uint8_t *element, size_t element_bytes);

#endif
