/* Directories of rows, whose files have no nodes.
 *
 * To the rest of the cache such a directory is one file, its *strip*, in which each row's file
 * begins on a page of its own. So a billion rows take no memory, however often they are listed. */
#ifndef EFS_CATALOG_ROWS_H
#define EFS_CATALOG_ROWS_H

#include "cache/catalog/container.h"

/* Fixed. A row is known by its place in the directory, from 0 to rows.count. */
struct efs_strip {
    struct efs_node file; /* its parent is the directory */
    struct efs_layout layout;
    struct efs_index_rows rows;
    uint64_t file_bytes, stride_bytes;
    uint32_t serial;
};

#define EFS_ROW_NAME_BYTES 40

/* Gives a directory whose entry is ROWS its strip. Under the monitor. */
int efs_strip_add(struct efs_node *directory, struct efs_error *err);

/* The other functions need no lock. */
struct efs_strip *efs_strip_by_serial(const struct efs_containers *all, uint32_t serial);

/* Of a listed directory of rows or of a strip's own node; NULL for any other. */
static inline struct efs_strip *efs_strip_of(const struct efs_node *node)
{
    return node->layout ? node->layout->strip : NULL;
}

/* The row of the array that is at `place`. */
uint64_t efs_strip_row_number(const struct efs_strip *strip, uint64_t place);

void efs_strip_name(const struct efs_strip *strip, uint64_t place, char name[EFS_ROW_NAME_BYTES]);
bool efs_strip_find(const struct efs_strip *strip, const char *name, size_t length,
                    uint64_t *place);

/* What a reader takes for one file: all of a node, or one row of a strip. */
struct efs_item {
    struct efs_node *node;
    uint64_t offset, size_bytes;
};

static inline struct efs_item efs_strip_item(struct efs_strip *strip, uint64_t place)
{
    return (struct efs_item){&strip->file, place * strip->stride_bytes, strip->file_bytes};
}

/* The item that holds a node's byte at `offset`, or ends just before it. */
static inline struct efs_item efs_item_at(struct efs_node *node, uint64_t offset)
{
    struct efs_strip *strip = node->is_directory ? NULL : efs_strip_of(node);
    return strip ? efs_strip_item(strip, offset / strip->stride_bytes)
                 : (struct efs_item){node, 0, node->size_bytes};
}

#endif
