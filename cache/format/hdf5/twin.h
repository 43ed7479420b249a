/* The flat twin of an HDF5 file.
 *
 * It is the original, but the header of each chunked, virtual or external dataset says that its
 * elements are contiguous, past the original's end. Every object keeps its address and its other
 * messages, so attributes, links, references and creation order need no copying and cannot differ.
 */
#ifndef EFS_FORMAT_HDF5_TWIN_H
#define EFS_FORMAT_HDF5_TWIN_H

#include "cache/format/hdf5/rewrite.h"

/* Builds EFS_PART_TWIN. */
int efs_h5_build_twin(struct efs_h5_job *job, struct efs_error *err);

/* An object whose header is different in the twin. */
struct efs_h5_change {
    struct efs_h5_rewrite rewrite;
    char *path;
    uint64_t data_bytes; /* 0 unless it is a dataset with elements */
    size_t address_at;   /* where the new block is to say where they are */
    bool may_fail;       /* reading them is not unlikely to */
    uint64_t data_offset;
};

/* Goes through the file and gives its changes, which last as long as the process. */
int efs_h5_find_changes(struct efs_h5_job *job, struct efs_buffer *changes, struct efs_error *err);

#endif
