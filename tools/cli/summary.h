/* What some mounts did while a command ran. */
#ifndef EFS_CLI_SUMMARY_H
#define EFS_CLI_SUMMARY_H

#include <jansson.h>

/* A summary is a JSON object: the statistics at the start, by mount point. These add one mount, or
 * every epochfs mount, leaving out those that do not answer, and tell them that a job starts. */
void efs_summary_add(json_t *summary, const char *directory);
void efs_summary_add_all(json_t *summary);

/* Prints on stderr what has happened since, for each mount that was used. */
void efs_summary_print(json_t *summary);

#endif
