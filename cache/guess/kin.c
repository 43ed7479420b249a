/* What a guess may fetch besides the files that were read. */
#include "cache/guess/kin.h"

#include "cache/catalog/rows.h"

bool efs_kin_is_sample(const struct efs_node *node)
{
    return !node->is_directory && node->role == EFS_ROLE_PLAIN && node->size_bytes > 0 &&
           !efs_strip_of(node) && !efs_kin_is_container(node) &&
           (!node->layout || node->size_bytes != EFS_SIZE_UNKNOWN);
}

bool efs_kin_can_pass(struct efs_catalog *catalog, struct efs_node *node)
{
    if (!node->is_directory || node->children || node->unreadable || efs_kin_is_container(node))
        return true;
    if (efs_catalog_learn(catalog, node, false, NULL) < 0)
        return true;
    efs_catalog_look_around(catalog, node, false);
    return false;
}
