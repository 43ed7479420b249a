/* FUSE handlers that make, move and remove names. Each change shows on disk in one step. */
#ifndef EFS_OVERLAY_CHANGES_H
#define EFS_OVERLAY_CHANGES_H

#include "fs/state.h"

void efs_changes_install(struct fuse_lowlevel_ops *operations);

#endif
