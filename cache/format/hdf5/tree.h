/* An HDF5 file as a tree of ordinary files. */
#ifndef EFS_FORMAT_HDF5_TREE_H
#define EFS_FORMAT_HDF5_TREE_H

#include "cache/format/hdf5/job.h"

/* Builds EFS_PART_TREE, or a part that it names. Returns 1 if `part` is none of those. */
int efs_h5_build_tree(struct efs_h5_job *job, const char *part, struct efs_error *err);

#endif
