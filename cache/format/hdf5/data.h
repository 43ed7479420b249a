/* Where the elements of a dataset are. */
#ifndef EFS_FORMAT_HDF5_DATA_H
#define EFS_FORMAT_HDF5_DATA_H

#include "cache/format/hdf5/job.h"

enum efs_h5_form {
    EFS_H5_AS_STORED,     /* each element as the file has it; not for variable-length types */
    EFS_H5_CONVERTED,     /* in the type that efs_h5_converted_type() gives */
    EFS_H5_CHANNELS_LAST, /* as stored, but (N, C, H, W) of single bytes as (N, H, W, C) */
};

/* The nearest type of usual numbers, in the same byte order, for a stored one such as an integer of
 * 12 bits. Fixed strings become padded with NULs. The caller closes it. Negative if there is none.
 */
hid_t efs_h5_converted_type(hid_t stored_type);

/* Appends all of a dataset's elements, in C order, to the builder's latest file or rows. `path` is
 * the dataset's, from the root of the container. It reads no chunk and no chunk index. What cannot
 * be read becomes a fault of the right length, or of one byte if that is 0. Calls for the same path
 * and form share one view. Returns the builder's result. */
int efs_h5_append_data(struct efs_h5_job *job, hid_t dataset, const char *path,
                       enum efs_h5_form form);

/* The only safe way to H5Dread(): rows of the first axis, where a scalar is one row. It keeps
 * virtual datasets and external storage inside the source, and never fills in for what is missing.
 * The error's text gives the cause and the remedy, but not the dataset. */
int efs_h5_read_rows(struct efs_h5_job *job, hid_t dataset, hid_t memory_type, uint64_t first,
                     uint64_t count, hid_t transfer, void *into, struct efs_error *err);

/* Call this before reading all of a dataset. It starts fetching the stored bytes, and fails if the
 * chunk index is damaged, which libhdf5 may take for chunks that were never written. */
int efs_h5_expect_data(struct efs_h5_job *job, hid_t dataset, struct efs_error *err);

#endif
