/* An intrusive hash table keyed by a pointer and a number. Several entries may share a key. */
#ifndef EFS_UTIL_TABLE_H
#define EFS_UTIL_TABLE_H

#include "cache/util/base.h"

struct efs_table_entry {
    struct efs_table_entry *next;
    const void *owner;
    uint64_t number;
};

struct efs_table {
    struct efs_table_entry **buckets;
    size_t bucket_count, count;
};

/* Returns 0 or -ENOMEM. Nothing fails afterwards: a table that cannot grow only gets slower. */
int efs_table_init(struct efs_table *t);
void efs_table_free(struct efs_table *t);

void efs_table_add(struct efs_table *t, struct efs_table_entry *e, const void *owner,
                   uint64_t number);
void efs_table_remove(struct efs_table *t, struct efs_table_entry *e);

/* An entry with the key, and then the others, in no particular order; NULL at the end. */
struct efs_table_entry *efs_table_find(const struct efs_table *t, const void *owner,
                                       uint64_t number);
struct efs_table_entry *efs_table_find_next(const struct efs_table_entry *e);

#endif
