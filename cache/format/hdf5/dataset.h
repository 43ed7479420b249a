/* All that is known of a dataset without touching its data or its chunk index. */
#ifndef EFS_FORMAT_HDF5_DATASET_H
#define EFS_FORMAT_HDF5_DATASET_H

#include "cache/format/array.h"
#include "cache/format/hdf5/header.h"

#define EFS_H5_MAX_BYTES (UINT64_C(1) << 61)

struct efs_h5_dataset {
    hid_t id; /* borrowed */
    hid_t type, settings;
    struct efs_h5_header header;
    struct efs_h5_layout layout;
    /* A scalar has rank 1 here. `filter_count` may be more than `filters` holds. */
    struct efs_array array;
    uint64_t max_shape[EFS_ARRAY_MAX_RANK];
    uint64_t elements, chunk_bytes;
    bool filters_known; /* to the daemon */
    bool points_into_file;
};

/* For a dataset of the container. The error's text gives the cause and the remedy. Forget it
 * afterwards, also after a failure. */
int efs_h5_describe(struct efs_h5_job *job, hid_t dataset, struct efs_h5_dataset *d,
                    struct efs_error *err);
void efs_h5_forget(struct efs_h5_dataset *d);

/* Gives what never-written elements hold: one element as stored, or NULL for zeros. Returns false
 * if that cannot be told. */
bool efs_h5_find_fill(const struct efs_h5_dataset *d, const uint8_t **element);

/* Whether it has variable-length parts or references, which mean nothing in another file. */
bool efs_h5_points_into_file(hid_t type);

#endif
