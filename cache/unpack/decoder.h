/* Fills the chunks of views, a band at a time, on threads of its own. */
#ifndef EFS_UNPACK_DECODER_H
#define EFS_UNPACK_DECODER_H

#include "cache/fetch/outlook.h"
#include "cache/unpack/parts.h"
#include "cache/unpack/scratch.h"

struct efs_bands {
    struct efs_decoder decoder; /* for the fetcher */

    /* Borrowed, and set by the owner before efs_bands_init(). */
    struct efs_workshop *workshop;
    struct efs_parts *parts;
    struct efs_outlook *outlook;

    struct efs_pool *pool;
    struct efs_scratch scratch;
};

/* `scratch_bytes` is what decoding may take beside the fetcher's budget. */
int efs_bands_init(struct efs_bands *b, uint64_t scratch_bytes, struct efs_error *err);

/* Once the source is closed. Takes one that is zeroed. */
void efs_bands_free(struct efs_bands *b);

#endif
