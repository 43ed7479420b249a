/* What the kernel holds. */
#include "fs/overlay/known.h"

#include <stdlib.h>
#include <unistd.h>

#include "fs/overlay/drain.h"

#define WORD_BITS 64

struct efs_known *efs_known_find(const struct efs_overlay *o, fuse_ino_t id)
{
    struct efs_table_entry *entry = efs_table_find(&o->known, NULL, id);
    return entry ? efs_container(entry, struct efs_known, entry) : NULL;
}

int efs_known_add(struct efs_overlay *o, fuse_ino_t id)
{
    struct efs_known *known = efs_known_find(o, id);
    if (!known) {
        known = calloc(1, sizeof *known);
        if (!known)
            return -ENOMEM;
        efs_table_add(&o->known, &known->entry, NULL, id);
    }
    known->lookups++;
    return 0;
}

static void free_known(struct efs_table_entry *entry)
{
    struct efs_known *known = efs_container(entry, struct efs_known, entry);
    free(known->later_pages);
    free(known);
}

bool efs_known_drop(struct efs_overlay *o, fuse_ino_t id, uint64_t lookups)
{
    struct efs_known *known = efs_known_find(o, id);
    if (!known || (known->lookups = efs_less(known->lookups, lookups)) > 0)
        return false;
    efs_table_remove(&o->known, &known->entry);
    free_known(&known->entry);
    return true;
}

void efs_known_give(struct efs_known *known, uint64_t size_bytes, uint64_t offset, uint64_t end)
{
    uint64_t page_bytes = (uint64_t)getpagesize();
    end = efs_min(end, size_bytes);
    if (end > WORD_BITS * page_bytes && !known->later_pages) {
        known->later_pages = calloc(size_bytes / page_bytes / WORD_BITS + 1, sizeof(uint64_t));
        if (!known->later_pages) {
            known->takes_no_push = true;
            return;
        }
    }
    for (uint64_t page = offset / page_bytes; page * page_bytes < end; page++) {
        uint64_t *word =
            page < WORD_BITS ? &known->first_pages : &known->later_pages[page / WORD_BITS];
        *word |= UINT64_C(1) << page % WORD_BITS;
    }
}

bool efs_known_has(const struct efs_known *known, uint64_t offset)
{
    uint64_t page = offset / (uint64_t)getpagesize();
    if (page < WORD_BITS)
        return known->first_pages >> page & 1;
    return known->later_pages && known->later_pages[page / WORD_BITS] >> page % WORD_BITS & 1;
}

void efs_known_free_all(struct efs_overlay *o)
{
    efs_drain_table(&o->known, free_known);
}
