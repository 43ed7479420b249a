/* Where a file's bytes are: a file is a list of extents. Use only under the monitor. */
#ifndef EFS_CATALOG_EXTENT_H
#define EFS_CATALOG_EXTENT_H

#include "cache/catalog/node.h"

/* Exactly one of the pointers is set. */
struct efs_extent {
    uint64_t length;
    struct efs_node *object; /* holds the bytes from `offset` on */
    uint64_t offset;
    const uint8_t *literal;
    const char *fault; /* why they cannot be read */
};

/* The first extent of a range that lies within the file and is not empty. A file without a layout
 * is one extent: the object of its name. */
struct efs_extent efs_extent_at(struct efs_node *file, uint64_t offset, uint64_t length);

#endif
