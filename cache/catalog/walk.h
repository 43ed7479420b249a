/* Steps through the tree in listing order: by name, each directory before what it holds. Unlisted
 * directories count as empty. Needs no lock. */
#ifndef EFS_CATALOG_WALK_H
#define EFS_CATALOG_WALK_H

#include "cache/catalog/node.h"

/* The node after `node` that is still below `top`, or NULL. `top` may be NULL for the root. */
struct efs_node *efs_walk_next(const struct efs_node *top, struct efs_node *node);

/* The node before, or NULL at the root. */
struct efs_node *efs_walk_back(struct efs_node *node);

/* The child of `top` that is `node` or holds it; NULL if it is elsewhere. */
const struct efs_node *efs_walk_branch(const struct efs_node *top, const struct efs_node *node);

/* The lowest directory, from `directory` upwards, that holds `node`. */
struct efs_node *efs_walk_holder(struct efs_node *directory, const struct efs_node *node);

#endif
