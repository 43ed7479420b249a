/* A directory or file on a local or network filesystem, as a source. */
#ifndef EFS_SOURCE_LOCAL_H
#define EFS_SOURCE_LOCAL_H

#include "cache/source/source.h"

/* As efs_source_open(), for a location that is a path. */
int efs_local_open(const struct efs_source_config *config, struct efs_source **out,
                   struct efs_error *err);

#endif
