/* Follows paths through the tree. Needs no lock. */
#ifndef EFS_CATALOG_PATH_H
#define EFS_CATALOG_PATH_H

#include "cache/catalog/rows.h"

/* The child of a listed directory. Its node is NULL if there is none. */
struct efs_item efs_path_child(const struct efs_node *directory, const char *name, size_t length);

/* Where a node whose role is LINK leads. */
const char *efs_path_link_target(const struct efs_node *link);

/* Follows a relative path, in which ".", "..", repeated slashes and links mean what they usually
 * do. Returns 0 with what it names in *out, -ENOENT, or -EAGAIN with the node that must be learned
 * first in *out. */
int efs_path_follow(struct efs_node *from, const char *path, size_t length, struct efs_item *out);

#endif
