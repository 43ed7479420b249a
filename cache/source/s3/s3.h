/* A prefix or one object in a bucket of S3 or a compatible store. */
#ifndef EFS_SOURCE_S3_S3_H
#define EFS_SOURCE_S3_S3_H

#include "cache/source/source.h"

/* As efs_source_open(), for an s3:// location. */
int efs_s3_open(const struct efs_source_config *config, struct efs_source **out,
                struct efs_error *err);

#endif
