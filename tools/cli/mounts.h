/* The system's mounts: finding ours, and taking them away. */
#ifndef EFS_CLI_MOUNTS_H
#define EFS_CLI_MOUNTS_H

#include <limits.h>

#include "cache/util/error.h"

/* Calls `visit` for each mount, the oldest first. */
void efs_mounts_each(void (*visit)(void *context, const char *directory, bool is_epochfs),
                     void *context);

struct efs_mount_place {
    char directory[PATH_MAX];
    bool is_epochfs;
};

/* The mount that holds `path`, which is absolute and canonical. */
struct efs_mount_place efs_mounts_holding(const char *path);

/* As realpath(), but works for a mount point whose daemon is dead or hung: it asks nothing of the
 * last component if that is one. */
int efs_mounts_resolve(const char *path, char resolved[PATH_MAX], struct efs_error *err);

/* What follows `directory` and a slash in `path`; "" if they are equal; NULL if it lies outside. */
const char *efs_path_below(const char *directory, const char *path);

/* Returns 0, -EBUSY or another error. With `force`, aborts the connection, which fails every
 * reader, and detaches the mount however busy it is. */
int efs_mounts_remove(const char *directory, bool force, struct efs_error *err);

#endif
