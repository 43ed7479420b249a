/* Steps through the tree in listing order. */
#include "cache/catalog/walk.h"

static size_t count_of(const struct efs_node *node)
{
    const struct efs_children *children = node->is_directory ? node->children : NULL;
    return children ? children->count : 0;
}

static size_t place_of(const struct efs_node *node)
{
    return (size_t)(node - node->parent->children->nodes);
}

struct efs_node *efs_walk_next(const struct efs_node *top, struct efs_node *node)
{
    if (count_of(node) > 0)
        return node->children->nodes;
    for (; node != top && node->parent; node = node->parent) {
        if (place_of(node) + 1 < count_of(node->parent))
            return node + 1;
    }
    return NULL;
}

struct efs_node *efs_walk_back(struct efs_node *node)
{
    if (!node->parent || place_of(node) == 0)
        return node->parent;
    node--;
    while (count_of(node) > 0)
        node = &node->children->nodes[count_of(node) - 1];
    return node;
}

const struct efs_node *efs_walk_branch(const struct efs_node *top, const struct efs_node *node)
{
    while (node && node->parent != top)
        node = node->parent;
    return node;
}

struct efs_node *efs_walk_holder(struct efs_node *directory, const struct efs_node *node)
{
    while (directory->parent && !efs_walk_branch(directory, node))
        directory = directory->parent;
    return directory;
}
