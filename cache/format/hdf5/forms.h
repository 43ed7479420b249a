/* The files that stand for a dataset's values. */
#ifndef EFS_FORMAT_HDF5_FORMS_H
#define EFS_FORMAT_HDF5_FORMS_H

#include "cache/format/hdf5/json.h"

/* The part that holds the rows of a dataset that is no array; its path follows. */
#define EFS_H5_PART_ELEMENTS "elements\n"

/* What is known of a dataset by its type and shape alone. */
struct efs_h5_forms {
    const char *suffix; /* of the file that holds all of it, or NULL */
    bool has_directory;
};
struct efs_h5_forms efs_h5_forms_of(const struct efs_h5_node *dataset);

/* Whether its elements are sequences of bytes, which may be encoded images. */
bool efs_h5_holds_byte_rows(const struct efs_h5_node *dataset);

/* Adds those forms of the dataset at `path`, under the name `stem`. A fault of the dataset's own
 * goes into the index. Returns 0, -ENOMEM, -ECANCELED or the builder's result. */
int efs_h5_add_forms(struct efs_h5_json *json, const struct efs_h5_node *dataset, const char *path,
                     const char *stem);

int efs_h5_build_elements(struct efs_h5_job *job, const char *path, struct efs_error *err);

#endif
