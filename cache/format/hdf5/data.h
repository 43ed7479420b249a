/* Where the elements of a dataset are. */
#ifndef EFS_FORMAT_HDF5_DATA_H
#define EFS_FORMAT_HDF5_DATA_H

#include "cache/format/hdf5/job.h"

enum efs_h5_form {
    EFS_H5_AS_STORED,     /* each element as the file has it; not for variable-length types */
    EFS_H5_CONVERTED,     /* in the type that efs_h5_converted_type() gives */
    EFS_H5_CHANNELS_LAST, /* as stored, but (N, C, H, W) of single bytes as (N, H, W, C) */
};

/* The nearest type of whole native numbers, for a stored one that has none, such as an integer of
 * 12 bits. The caller closes it. Negative if there is none. */
hid_t efs_h5_converted_type(hid_t stored_type);

/* Appends all of a dataset's elements, in C order, to the builder's latest file or rows. `path` is
 * the dataset's, from the root of the container. It reads no chunk and no chunk index. What cannot
 * be read becomes a fault of the right length. Calls for the same path and form share one view.
 * Returns the builder's result. */
int efs_h5_append_data(struct efs_h5_job *job, hid_t dataset, const char *path,
                       enum efs_h5_form form);

#endif
