/* Tar archives: v7, ustar, pax and GNU. */
#ifndef EFS_FORMAT_TAR_H
#define EFS_FORMAT_TAR_H

#include "cache/format/builder.h"
#include "cache/format/format.h"

#define EFS_TAR_BLOCK_BYTES 512

/* Whether the block's checksum is that of a header. */
bool efs_tar_is_header(const void *block);

/* Adds every member, or fails. If it is the builder that failed, *err is not set. */
int efs_tar_index(const struct efs_indexing *job, struct efs_builder *b, struct efs_error *err);

#endif
