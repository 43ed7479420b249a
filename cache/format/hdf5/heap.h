/* Where the elements of a variable-length dataset lie in the container. */
#ifndef EFS_FORMAT_HDF5_HEAP_H
#define EFS_FORMAT_HDF5_HEAP_H

#include "cache/format/hdf5/slab.h"

struct efs_h5_element {
    uint64_t number;   /* its place in C order */
    uint64_t length;   /* in bytes */
    uint64_t offset;   /* in the container, unless one of the next two is set */
    const void *bytes; /* of a virtual dataset's, which lies in another file */
    bool is_damaged;
    const char *image_suffix; /* if it begins like an image */
};

/* Stops at a result other than 0. */
typedef int efs_h5_element_visit(void *context, const struct efs_h5_element *element);

/* Visits in C order the elements of a dataset of the container: strings, or sequences of items that
 * hold neither references nor anything of variable length. Returns as efs_h5_each_slab() does. */
int efs_h5_each_element(const struct efs_h5_reading *reading, efs_h5_element_visit *visit,
                        void *context);

/* Appends an element's bytes to the builder's latest file. Returns the builder's result. */
int efs_h5_append_element(const struct efs_h5_reading *reading,
                          const struct efs_h5_element *element);

#endif
