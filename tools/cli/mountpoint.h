/* Makes a mount point ready, and checks that the mount would not swallow what it needs. */
#ifndef EFS_CLI_MOUNTPOINT_H
#define EFS_CLI_MOUNTPOINT_H

#include <limits.h>

#include "fs/mount.h"

/* The paths of a mount, made absolute. */
struct efs_mountpoint {
    char directory[PATH_MAX], cache_dir[PATH_MAX], log_path[PATH_MAX], overlay[PATH_MAX];
    bool created;
};

/* Creates the directory if it is missing, and clears a dead epochfs mount from it. Points the paths
 * in `config` at *point. */
int efs_mountpoint_prepare(struct efs_mountpoint *point, struct efs_mount_config *config,
                           struct efs_error *err);

/* Removes the directory if it was made here. */
void efs_mountpoint_undo(const struct efs_mountpoint *point);

#endif
