/* FUSE handlers that read and change what a file holds, and its attributes. */
#ifndef EFS_OVERLAY_CONTENTS_H
#define EFS_OVERLAY_CONTENTS_H

#include "fs/state.h"

void efs_contents_install(struct fuse_lowlevel_ops *operations);

#endif
