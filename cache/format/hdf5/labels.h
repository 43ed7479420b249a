/* The class of each row, from a dataset of labels. */
#ifndef EFS_FORMAT_HDF5_LABELS_H
#define EFS_FORMAT_HDF5_LABELS_H

#include "cache/format/hdf5/slab.h"
#include "cache/util/buffer.h"
#include "cache/util/list.h"
#include "cache/util/table.h"

struct efs_h5_class {
    struct efs_table_entry entry;
    struct efs_link link;
    struct efs_buffer rows; /* their numbers, as ascending uint64_t */
    char name[];            /* of its directory */
};

struct efs_h5_labels {
    struct efs_table by_name;
    struct efs_link classes;
    struct efs_h5_class **of_row;
};

/* Whether type and shape are those of one label for each of the rows of `images`, a path. Returns 0
 * or -EINVAL, with the cause. */
int efs_h5_labels_check(const struct efs_h5_reading *labels, const char *images, uint64_t rows);

/* For labels that have passed that check. `out` is to be freed, also on failure. */
int efs_h5_labels_read(const struct efs_h5_reading *labels, struct efs_h5_labels *out);
void efs_h5_labels_free(struct efs_h5_labels *labels);

#endif
