/* Keeps the external links of a flat twin from leading out of the source. */
#ifndef EFS_FORMAT_HDF5_TWIN_LINKS_H
#define EFS_FORMAT_HDF5_TWIN_LINKS_H

#include "cache/format/hdf5/rewrite.h"

/* Whether a link that is neither hard nor soft leads to a file of the source. `why` may be NULL. */
bool efs_h5_link_stays_inside(struct efs_h5_job *job, hid_t group, const char *name,
                              struct efs_error *why);

/* Rewrites the group's header so that it holds all its links itself, with those that lead outside
 * as soft links to nothing. Returns 0 or -EBADMSG. */
int efs_h5_rewrite_links(struct efs_h5_job *job, hid_t group, const char *path,
                         const struct efs_h5_header *h, struct efs_h5_rewrite *r);

#endif
