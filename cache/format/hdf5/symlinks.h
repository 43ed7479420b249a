/* Soft, external and second hard links, as symbolic links. */
#ifndef EFS_FORMAT_HDF5_SYMLINKS_H
#define EFS_FORMAT_HDF5_SYMLINKS_H

#include "cache/format/hdf5/classes.h"
#include "cache/format/hdf5/tour.h"

/* Adds one for each form of the link's object, under the name `stem`; or one that dangles, or a
 * note. Returns -ENOMEM or the builder's result. */
int efs_h5_add_symlinks(struct efs_h5_labelling *labelling, const struct efs_h5_link *link,
                        const char *stem);

#endif
