/* The stored chunks of a span: finding them in the table, and undoing their filters. */
#ifndef EFS_FORMAT_ARRAY_CHUNKS_H
#define EFS_FORMAT_ARRAY_CHUNKS_H

#include "cache/format/array_grid.h"

struct efs_chunks {
    const char *name;
    const struct efs_array *array;
    const uint8_t *fill;
    struct efs_grid grid;
    struct efs_grid_span span;
    const struct efs_array_chunk *table; /* NULL for a contiguous array */
    uint64_t begin, end;                 /* the entries that may meet the span */
};

/* What must be read of one chunk: all of it, unless it is stored as it is. */
struct efs_chunk_piece {
    uint64_t number, address;
    uint32_t length, skipped_bytes;
    uint32_t share_bytes; /* how much of the span it gives */
    uint32_t filters;     /* a bit for each that was applied */
};

/* Checks the job's parameters. It looks at the job's first five fields only, and keeps nothing that
 * needs freeing. */
int efs_chunks_open(struct efs_chunks *c, const struct efs_decoding *job, struct efs_error *err);

/* `entry` is from c->begin to c->end. Its piece has no share if it misses the span. */
int efs_chunks_piece(const struct efs_chunks *c, uint64_t entry, struct efs_chunk_piece *piece,
                     struct efs_error *err);

/* Filters write to two buffers in turn. This is how many a piece needs, and how large each is. */
unsigned efs_chunks_buffers(const struct efs_chunks *c, const struct efs_chunk_piece *piece,
                            uint64_t *bytes);

/* Turns *bytes from the piece as stored to the piece decoded. The second buffer may lie over the
 * stored bytes. */
int efs_chunks_undo(const struct efs_chunks *c, const struct efs_chunk_piece *piece,
                    struct efs_filter_tools *tools, uint8_t *const buffers[2],
                    const uint8_t **bytes, struct efs_error *err);

/* Fails if the piece does not lie within the container. */
int efs_chunks_check_place(const struct efs_chunks *c, const struct efs_chunk_piece *piece,
                           uint64_t container_bytes, struct efs_error *err);

#endif
