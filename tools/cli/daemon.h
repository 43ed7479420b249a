/* The process that serves a mount. */
#ifndef EFS_CLI_DAEMON_H
#define EFS_CLI_DAEMON_H

#include <sys/types.h>

#include "tools/cli/mountpoint.h"
#include "tools/cli/options.h"

/* Both take options whose mount point is prepared, and undo that if mounting fails. */

/* Mounts and serves in this process, until the mount ends. */
int efs_daemon_serve_here(const struct efs_mount_options *options,
                          const struct efs_mountpoint *point, struct efs_error *err);

/* Starts a child that serves the mount, and returns once it is mounted. A `tied` child unmounts
 * when this process ends. SIGTERM makes it unmount. */
int efs_daemon_start(const struct efs_mount_options *options, const struct efs_mountpoint *point,
                     bool tied, pid_t *child, struct efs_error *err);

#endif
