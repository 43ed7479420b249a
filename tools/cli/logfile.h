/* Where the daemon's log goes. */
#ifndef EFS_CLI_LOGFILE_H
#define EFS_CLI_LOGFILE_H

#include "cache/util/error.h"

/* Sends the log to stderr, until efs_logfile_leave_terminal(), and to `path` if that is not NULL. A
 * file is private, and starts again as PATH.1 when it reaches 1 MiB. */
int efs_logfile_open(const char *path, struct efs_error *err);

/* The same with a file for this mount point under $XDG_STATE_HOME, or syslog if there can be none.
 */
void efs_logfile_open_default(const char *mountpoint);

void efs_logfile_leave_terminal(void);

/* Absolute; NULL if there is no file. */
const char *efs_logfile_path(void);

#endif
