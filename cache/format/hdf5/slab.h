/* Reads a dataset through libhdf5, a few rows at a time. For what an index is made of: labels, the
 * references to variable-length rows, and values that become JSON. */
#ifndef EFS_FORMAT_HDF5_SLAB_H
#define EFS_FORMAT_HDF5_SLAB_H

#include "cache/format/hdf5/node.h"

struct efs_h5_reading {
    struct efs_h5_job *job;
    const struct efs_h5_node *dataset;
    const char *path; /* for messages */
    struct efs_error *err;
};

/* `first` is the place in C order of the first of `count` elements. Stops at a result other than 0.
 */
typedef int efs_h5_slab_visit(void *context, uint64_t first, size_t count, const void *elements);

/* Reads all the elements, or those of the first row, in `type`. Returns 0, the result of `visit`,
 * -ENOMEM, -ECANCELED, or another error with its text. */
int efs_h5_each_slab(const struct efs_h5_reading *reading, hid_t type, efs_h5_slab_visit *visit,
                     void *context);
int efs_h5_first_row(const struct efs_h5_reading *reading, hid_t type, efs_h5_slab_visit *visit,
                     void *context);

/* Frees what libhdf5 has allocated for the elements that it has read. */
void efs_h5_reclaim(hid_t type, uint64_t count, void *elements);

/* The bytes of a string that was read in its own type, without its padding. */
hvl_t efs_h5_string_at(hid_t type, const void *element);

#endif
