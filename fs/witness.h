/* Remembers which thread made each of the latest reads, so that a program can learn what its
 * libraries have read. Any thread may call these. */
#ifndef EFS_FS_WITNESS_H
#define EFS_FS_WITNESS_H

#include <jansson.h>

#include "fs/state.h"

void efs_witness_note(pid_t reader, struct efs_item file, uint64_t offset, uint64_t length);

/* The answer to EFS_CONTROL_READS, or NULL without memory. */
json_t *efs_witness_report(pid_t reader, const struct efs_node *directory, uint64_t mark);

#endif
