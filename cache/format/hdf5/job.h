/* What the parts of the HDF5 program share. Each job has a process of its own, with one thread. */
#ifndef EFS_FORMAT_HDF5_JOB_H
#define EFS_FORMAT_HDF5_JOB_H

#include <hdf5.h>

#include "cache/format/builder.h"
#include "cache/format/reader.h"

struct efs_h5_job {
    /* The container, open through a driver that reads by `reader`. libhdf5 can open no other file
     * except through that, so external links and virtual sources stay inside the source. */
    hid_t file;
    uint64_t user_block_bytes;
    /* If it fails for a cause other than -ERANGE, -ENOENT or -EXDEV, the process ends there, and
     * the daemon reports that cause. So every error that the job sees is the file's own. */
    struct efs_reader *reader;
    struct efs_builder *builder;
    unsigned levels_above;
};

/* What libhdf5 gave as the cause of the latest failure. Valid until the next call. */
const char *efs_h5_cause(void);

/* Calls `visit` for each link of a group, having asked for the headers of their objects at once.
 * `address` identifies the object of a hard link within its file. Stops at a negative result, and
 * returns it; returns -EBADMSG if the group is damaged. */
typedef int efs_h5_visit(void *context, const char *name, H5L_type_t type, uint64_t address);
int efs_h5_each_link(struct efs_h5_job *job, hid_t group, efs_h5_visit *visit, void *context);

#endif
