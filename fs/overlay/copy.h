/* Copy-up: gives a file of the source a place in the overlay, whole or not at all. */
#ifndef EFS_OVERLAY_COPY_H
#define EFS_OVERLAY_COPY_H

#include "fs/overlay/op.h"

#define EFS_COPY_ALL UINT64_MAX

/* Returns 0 if the inode is on disk, and else what the attempt is to return. Only the first
 * `keep_bytes` are copied, so an op that asks for less than all must be about to cut off the rest.
 * Until the copy is in place, reads go on to the source. */
int efs_copy_up(struct efs_overlay *o, struct efs_op *op, struct efs_inode *inode,
                uint64_t keep_bytes);

/* Whether the name is the one that the overlay's directory keeps for itself. Logs it if so. */
bool efs_copy_is_reserved(const struct efs_inode *directory, const char *text);

#endif
