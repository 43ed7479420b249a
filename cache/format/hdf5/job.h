/* What the parts of the HDF5 program share. Each job has a process of its own, with one thread. */
#ifndef EFS_FORMAT_HDF5_JOB_H
#define EFS_FORMAT_HDF5_JOB_H

/* Every later version still offers the calls of 1.10, which know objects by their addresses. */
#define H5_USE_110_API
#include <hdf5.h>

#include "cache/format/builder.h"
#include "cache/format/reader.h"

/* How the container stores its addresses, from its superblock. */
struct efs_h5_superblock {
    unsigned version, address_bytes, length_bytes;
    uint64_t end_bytes; /* the size that the file should have */
    /* The superblock up to where it ends or its addresses do, and where in that the size is. */
    uint8_t bytes[64];
    size_t length, end_at;
};

struct efs_h5_job {
    /* The container, open through a driver that reads by `reader`. libhdf5 can open no other file
     * except through that, so external links and virtual sources stay inside the source. */
    hid_t file;
    unsigned object; /* the reader's number for it, and its size */
    uint64_t size_bytes;
    unsigned long file_number; /* as in H5O_info_t */
    uint64_t user_block_bytes;
    struct efs_h5_superblock super;
    /* If it fails for a cause other than -ERANGE, -ENOENT or -EXDEV, the process ends there, and
     * the daemon reports that cause. So every error that the job sees is the file's own. */
    struct efs_reader *reader;
    struct efs_builder *builder;
    unsigned levels_above;
};

/* What libhdf5 gave as the cause of the latest failure. Valid until the next call. */
const char *efs_h5_cause(void);
/* The same as an error, with a remedy that suits it. */
int efs_h5_library_failure(struct efs_error *err);

/* Calls `visit` for each link of a group, by name, having asked for all the objects' headers at
 * once. `address` identifies the object of a hard link within its file. Stops at a negative result,
 * and returns it; returns -EBADMSG if the group is damaged. */
typedef int efs_h5_visit(void *context, const char *name, H5L_type_t type, uint64_t address);
int efs_h5_each_link(struct efs_h5_job *job, hid_t group, efs_h5_visit *visit, void *context);

#endif
