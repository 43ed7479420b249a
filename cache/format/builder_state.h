/* What the builder's files share: builder.c takes contents and lays the index out, and
 * builder_tree.c gives each path its place. */
#ifndef EFS_FORMAT_BUILDER_STATE_H
#define EFS_FORMAT_BUILDER_STATE_H

#include "cache/format/builder.h"
#include "cache/format/index_layout.h"
#include "cache/util/buffer.h"

struct efs_builder {
    uint64_t limit_bytes, used_bytes;
    unsigned levels_above;
    int error;

    /* The start of the index: its header, and then texts, which stay where they are put. */
    struct efs_buffer texts;
    struct efs_buffer extents, views, payload, notes;
    uint64_t note_count;
    bool noted_absolute;
    struct efs_index_text label_fault;

    /* Entries in the order of their coming, the root first. `spare` is the number of the parent,
     * and a directory's `count` is not 0 if it has entries. */
    struct efs_buffer nodes;
    uint32_t *slots; /* a hash table of their numbers, by parent and name; 0 is a free slot */
    size_t slot_count;
    uint64_t seed;   /* random, so that no archive can choose names that collide */
    uint32_t latest; /* the node that takes extents, or 0 */
};

static inline struct efs_index_entry *efs_builder_node(const struct efs_builder *b, uint32_t number)
{
    return (struct efs_index_entry *)(void *)b->nodes.data + number;
}

/* Appends to one of the builder's buffers, within the limit of them all. Returns b->error. */
int efs_builder_append(struct efs_builder *b, struct efs_buffer *to, const void *bytes,
                       size_t length);

/* Empty after a failure. */
struct efs_index_text efs_builder_text(struct efs_builder *b, const void *bytes, size_t length);

/* Makes `path` an entry of `kind` without contents. Returns its number, or 0 if it is the root, if
 * it is left out, or after a failure. */
uint32_t efs_builder_place(struct efs_builder *b, const char *path, enum efs_index_entry_kind kind,
                           int64_t mtime_s);

/* Appends the entries to `texts`, in their final order, and returns how many there are. */
uint32_t efs_builder_write_tree(struct efs_builder *b);

#endif
