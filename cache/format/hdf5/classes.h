/* --labels: a dataset of images as a directory for each class. */
#ifndef EFS_FORMAT_HDF5_CLASSES_H
#define EFS_FORMAT_HDF5_CLASSES_H

#include "cache/format/hdf5/node.h"

/* The value of --labels, after its length and a newline, and the images' path follow. */
#define EFS_H5_PART_CLASSES "classes\n"

/* What --labels has met in a tree. Start from {job, name}. */
struct efs_h5_labelling {
    struct efs_h5_job *job;
    const char *name; /* the option's value; NULL without it */
    bool has_fitted;
    struct efs_error absence;    /* of labels, for the first images that have none */
    struct efs_error misfits[8]; /* the first of those that have labels */
    size_t misfit_count;
    struct efs_h5_identity read; /* the labels whose values were last found to be whole */
};

/* Whether the dataset holds images and there are labels for them, if it is taken to lie at `path`
 * in the file of `location`. */
bool efs_h5_classes_fit(struct efs_h5_labelling *labelling, hid_t location,
                        const struct efs_h5_node *dataset, const char *path);

/* Whether images at these paths of one file would get the same labels. */
bool efs_h5_classes_agree(const struct efs_h5_labelling *labelling, const char *path,
                          const char *other);

/* Adds the directory for images that fit. Returns -ENOMEM or the builder's result. */
int efs_h5_classes_add(const struct efs_h5_labelling *labelling, const char *path,
                       const char *directory);

/* Tells the builder why nothing has fitted, or else notes what has not. */
void efs_h5_classes_conclude(const struct efs_h5_labelling *labelling);

/* `text` is what follows EFS_H5_PART_CLASSES. Returns 1 if it was not made here. */
int efs_h5_build_classes(struct efs_h5_job *job, const char *text, struct efs_error *err);

#endif
