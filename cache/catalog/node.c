/* The tree of names. */
#include "cache/catalog/node.h"

#include <stdlib.h>
#include <string.h>

struct efs_children *efs_children_make(struct efs_node *parent, const struct efs_listing *listing,
                                       uint64_t first_number)
{
    size_t name_bytes = 0;
    for (size_t i = 0; i < listing->count; i++)
        name_bytes += strlen(efs_listing_name(listing, i)) + 1;
    struct efs_children *children =
        malloc(sizeof *children + listing->count * sizeof(struct efs_node) + name_bytes);
    if (!children)
        return NULL;
    *children = (struct efs_children){.count = listing->count};
    char *name = (char *)&children->nodes[listing->count];
    for (size_t i = 0; i < listing->count; i++) {
        const struct efs_listing_entry *entry = &listing->entries[i];
        children->nodes[i] = (struct efs_node){
            .parent = parent,
            .name = name,
            .number = first_number + i,
            .size_bytes = entry->is_directory ? 0 : entry->info.size_bytes,
            .mtime_s = entry->info.mtime_s,
            .is_directory = entry->is_directory,
            .version = entry->info.version,
        };
        name = stpcpy(name, efs_listing_name(listing, i)) + 1;
    }
    return children;
}

void efs_children_free(struct efs_children *children)
{
    for (size_t i = 0; children && i < children->count; i++) {
        if (children->nodes[i].is_directory)
            efs_children_free(children->nodes[i].children);
    }
    free(children);
}

struct efs_node *efs_node_child(const struct efs_node *directory, const char *name, size_t length)
{
    struct efs_children *children = directory->children;
    size_t low = 0, high = memchr(name, '\0', length) ? 0 : children->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        struct efs_node *node = &children->nodes[middle];
        int order = strncmp(node->name, name, length);
        if (order == 0 && node->name[length] == '\0')
            return node;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

char *efs_node_path(const struct efs_node *node)
{
    size_t length = 0;
    for (const struct efs_node *n = node; n->parent; n = n->parent)
        length += strlen(n->name) + (n != node);
    char *path = malloc(length + 1);
    if (!path)
        return NULL;
    path[length] = '\0';
    for (const struct efs_node *n = node; n->parent; n = n->parent) {
        size_t name_length = strlen(n->name);
        if (n != node)
            path[--length] = '/';
        length -= name_length;
        memcpy(path + length, n->name, name_length);
    }
    return path;
}
