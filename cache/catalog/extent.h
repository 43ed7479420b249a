/* Where a file's bytes are: a file is a list of extents. */
#ifndef EFS_CATALOG_EXTENT_H
#define EFS_CATALOG_EXTENT_H

#include "cache/catalog/node.h"

struct efs_extent {
    uint64_t file_offset, length;
    struct efs_node *object; /* holds the bytes from `offset` on; NULL if `literal` does */
    uint64_t offset;
    const uint8_t *literal;
};

/* In order, without gaps or empty extents, from 0 to the size of the file. */
struct efs_layout {
    const struct efs_extent *extents;
    size_t count;
};

/* The extent that holds the byte at `offset`, which lies within the file, cut to begin there and
 * to be at most `length` long. A file without a layout is one extent: the object of its name. */
struct efs_extent efs_extent_at(struct efs_node *file, uint64_t offset, uint64_t length);

#endif
