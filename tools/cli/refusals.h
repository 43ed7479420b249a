/* Hears from the hook (refusals.py) that a command has tried to write on a read-only mount. */
#ifndef EFS_CLI_REFUSALS_H
#define EFS_CLI_REFUSALS_H

#include <jansson.h>

/* `mounts` holds statistics by mount point. Sets the environment for the command, and returns a
 * descriptor; or -1 if no mount is read-only, or on a failure, which costs only the advice. */
int efs_refusals_listen(json_t *mounts);

/* Names --overlay if a write was refused, and closes the descriptor. */
void efs_refusals_explain(int fd);

#endif
