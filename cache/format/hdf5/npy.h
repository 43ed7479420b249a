/* HDF5's types as NumPy describes them, and the header of a .npy file. */
#ifndef EFS_FORMAT_HDF5_NPY_H
#define EFS_FORMAT_HDF5_NPY_H

#include "cache/format/hdf5/node.h"
#include "cache/util/buffer.h"

/* How deep types may be nested. */
#define EFS_H5_TYPE_DEPTH 32

struct efs_h5_dtype {
    struct efs_buffer descr; /* a Python literal */
    uint64_t element_bytes;
    int rank; /* of an array type, whose dimensions follow the dataset's */
    hsize_t dims[H5S_MAX_RANK];
};

/* False if NumPy would take bytes of this type for other values than h5py gives. The result is to
 * be freed either way. */
bool efs_h5_dtype_make(hid_t type, struct efs_h5_dtype *dtype);
void efs_h5_dtype_free(struct efs_h5_dtype *dtype);

/* Makes `header`, which may be zeroed or used, the header of an array. Returns its error. */
int efs_h5_npy_header(struct efs_buffer *header, const struct efs_h5_dtype *dtype, int rank,
                      const hsize_t *dims);

/* Whether it is the enum in which h5py keeps NumPy's bool. */
bool efs_h5_is_bool(hid_t type);
bool efs_h5_is_uint8(hid_t type);

#endif
