/* The end of a table that owns its entries. */
#ifndef EFS_OVERLAY_DRAIN_H
#define EFS_OVERLAY_DRAIN_H

#include "cache/util/table.h"

/* Hands each entry to `release`, and frees the table, which may be zeroed. */
static inline void efs_drain_table(struct efs_table *t, void (*release)(struct efs_table_entry *))
{
    for (size_t i = 0; i < t->bucket_count; i++) {
        for (struct efs_table_entry *e = t->buckets[i], *next; e; e = next) {
            next = e->next;
            release(e);
        }
    }
    efs_table_free(t);
}

#endif
