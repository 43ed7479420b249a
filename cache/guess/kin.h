/* What a guess may fetch besides the files that were read. Use only under the monitor. */
#ifndef EFS_GUESS_KIN_H
#define EFS_GUESS_KIN_H

#include "cache/catalog/catalog.h"

/* Whether the node is a container as a file or a directory, and not a part of one. Opening those in
 * turn says nothing of whether their data is wanted, and looking inside them is dear. */
static inline bool efs_kin_is_container(const struct efs_node *node)
{
    return node->layout && node->parent && !node->parent->layout;
}

/* Whether it is a file of the tree that can be fetched for being near others. */
bool efs_kin_is_sample(const struct efs_node *node);

/* Whether a walk may go on from the node. If it has to be listed first, this asks for that. */
bool efs_kin_can_pass(struct efs_catalog *catalog, struct efs_node *node);

#endif
