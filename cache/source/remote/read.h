/* Reads ranges of objects. Network thread only. */
#ifndef EFS_SOURCE_REMOTE_READ_H
#define EFS_SOURCE_REMOTE_READ_H

#include "cache/source/remote/remote.h"

/* Sees a READ through to efs_job_finish(). */
void efs_read_begin(struct efs_job *job);

/* Keeps later reads off the open replies for `path` that hold another version than this one. */
void efs_read_retire_streams(struct efs_remote *remote, const char *path, uint64_t version);

void efs_read_blame_change(struct efs_error *err);

#endif
