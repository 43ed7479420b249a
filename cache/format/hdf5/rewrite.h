/* Changes an object's header without changing its address.
 *
 * The new messages may not fit where the old ones were. So they all go to a new block elsewhere, in
 * their order, and the header's first block is left holding only the way to that. */
#ifndef EFS_FORMAT_HDF5_REWRITE_H
#define EFS_FORMAT_HDF5_REWRITE_H

#include "cache/format/hdf5/header.h"

#define EFS_H5_TYPE_BIT(type) (UINT32_C(1) << (type))

struct efs_h5_rewrite {
    struct efs_h5_header header; /* without its messages */
    struct efs_buffer block;     /* the new one; a failure sticks in its `error` */
    size_t message_count;
};

/* Whether the first block has room for the way to another. libhdf5 always leaves that much. */
bool efs_h5_can_rewrite(const struct efs_h5_job *job, const struct efs_h5_header *h);

/* Starts the new block with the header's messages, but for those of the types in `dropped`. */
void efs_h5_begin_rewrite(struct efs_h5_rewrite *r, const struct efs_h5_header *h,
                          uint32_t dropped);
/* Empties `body`, and returns where in the block it now is. */
size_t efs_h5_add_message(struct efs_h5_rewrite *r, enum efs_h5_message_type type,
                          struct efs_buffer *body);

/* What the new block will take, and what the first block does. */
uint64_t efs_h5_new_block_bytes(const struct efs_h5_rewrite *r);
uint64_t efs_h5_first_block_bytes(const struct efs_h5_rewrite *r);

/* Appends the first block, for a new one at `address`, to the builder's file. */
int efs_h5_append_first_block(struct efs_h5_job *job, const struct efs_h5_rewrite *r,
                              uint64_t address);
/* And this the new block, which is then used up. */
int efs_h5_append_new_block(struct efs_h5_job *job, struct efs_h5_rewrite *r);

#endif
