/* FUSE handlers that look at names and attributes through the overlay. */
#ifndef EFS_OVERLAY_LOOKUPS_H
#define EFS_OVERLAY_LOOKUPS_H

#include "fs/overlay/op.h"

void efs_lookups_install(struct fuse_lowlevel_ops *operations);

/* These answer an op, and return what its attempt is to return. */
int efs_lookups_reply_entry(struct efs_overlay *o, struct efs_op *op, struct efs_name *name);
int efs_lookups_reply_attributes(struct efs_overlay *o, struct efs_op *op);

#endif
