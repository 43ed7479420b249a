/* Lists the directories of a bucket with ListObjectsV2. */
#ifndef EFS_SOURCE_S3_LIST_H
#define EFS_SOURCE_S3_LIST_H

#include "cache/source/s3/bucket.h"

/* Sees a LIST through to efs_job_finish(). Network thread. */
void efs_s3_list(struct efs_job *job);

/* From the opening thread: asks for the first few keys under the location. */
int efs_s3_list_probe(struct efs_bucket *bucket, bool *has_keys, struct efs_error *err);

#endif
