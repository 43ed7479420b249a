/* An intrusive hash table with chaining. */
#include "cache/util/table.h"

#include <errno.h>
#include <stdlib.h>

#define FIRST_BUCKET_COUNT 256

static struct efs_table_entry **bucket(const struct efs_table *t, const void *owner,
                                       uint64_t number)
{
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t hash = ((uintptr_t)owner * golden + number) * golden;
    return &t->buckets[(hash >> 32) & (t->bucket_count - 1)];
}

static int allocate(struct efs_table *t, size_t bucket_count)
{
    struct efs_table_entry **buckets = calloc(bucket_count, sizeof(struct efs_table_entry *));
    if (!buckets)
        return -ENOMEM;
    *t = (struct efs_table){.buckets = buckets, .bucket_count = bucket_count};
    return 0;
}

static void insert(struct efs_table *t, struct efs_table_entry *e)
{
    struct efs_table_entry **head = bucket(t, e->owner, e->number);
    e->next = *head;
    *head = e;
    t->count++;
}

static void grow(struct efs_table *t)
{
    struct efs_table old = *t;
    if (allocate(t, old.bucket_count * 2) < 0)
        return;
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct efs_table_entry *e = old.buckets[i], *next; e; e = next) {
            next = e->next;
            insert(t, e);
        }
    }
    free(old.buckets);
}

int efs_table_init(struct efs_table *t)
{
    return allocate(t, FIRST_BUCKET_COUNT);
}

void efs_table_free(struct efs_table *t)
{
    free(t->buckets);
    *t = (struct efs_table){0};
}

void efs_table_add(struct efs_table *t, struct efs_table_entry *e, const void *owner,
                   uint64_t number)
{
    if (t->count == t->bucket_count)
        grow(t);
    e->owner = owner;
    e->number = number;
    insert(t, e);
}

void efs_table_remove(struct efs_table *t, struct efs_table_entry *e)
{
    struct efs_table_entry **at = bucket(t, e->owner, e->number);
    while (*at != e)
        at = &(*at)->next;
    *at = e->next;
    t->count--;
}

static struct efs_table_entry *first_match(struct efs_table_entry *e, const void *owner,
                                           uint64_t number)
{
    while (e && (e->owner != owner || e->number != number))
        e = e->next;
    return e;
}

struct efs_table_entry *efs_table_find(const struct efs_table *t, const void *owner,
                                       uint64_t number)
{
    return first_match(*bucket(t, owner, number), owner, number);
}

struct efs_table_entry *efs_table_find_next(const struct efs_table_entry *e)
{
    return first_match(e->next, e->owner, e->number);
}
