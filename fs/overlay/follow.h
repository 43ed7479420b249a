/* Follows a plan's paths through the overlay. */
#ifndef EFS_OVERLAY_FOLLOW_H
#define EFS_OVERLAY_FOLLOW_H

#include "fs/state.h"

/* The path names a file that needs nothing from the source. */
#define EFS_FOLLOW_LOCAL 1

/* As efs_path_follow(), from the directory of that id, and with one more result. It takes the lock.
 * A directory is -ENOENT. */
int efs_follow_path(struct efs_overlay *o, fuse_ino_t from, const char *path, size_t length,
                    struct efs_item *out);

#endif
