/* What the mounts did while a command ran. */
#ifndef EFS_CLI_SUMMARY_H
#define EFS_CLI_SUMMARY_H

#include <jansson.h>

/* The statistics of every epochfs mount that answers, by mount point. The caller frees them. */
json_t *efs_summary_snapshot(void);

/* Prints on stderr what has been added since the snapshot, for each mount that was used. */
void efs_summary_print(const json_t *before);

#endif
