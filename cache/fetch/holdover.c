/* Decoded chunks that wait on disk. */
#include "cache/fetch/holdover.h"

#include <stdlib.h>

#define SLOTS_PER_REVIEW 4096

void efs_holdover_open(struct efs_holdover *h, struct efs_monitor *monitor,
                       struct efs_store_usage cache)
{
    uint32_t count = efs_min(h->room_bytes / EFS_FINE_CHUNK_BYTES, UINT32_MAX);
    struct efs_spill *spill = efs_spill_open(cache, EFS_FINE_CHUNK_BYTES, &count);
    struct efs_held *slots = spill ? calloc(count, sizeof *slots) : NULL;
    for (uint32_t i = 1; slots && i < count; i++)
        slots[i - 1].next_free = &slots[i];
    efs_monitor_enter(monitor);
    h->spill = spill;
    h->slots = slots;
    if (slots && efs_table_init(&h->table) == 0) {
        h->first_free = slots;
        h->slot_count = count;
    }
    h->room_bytes = (uint64_t)h->slot_count * EFS_FINE_CHUNK_BYTES;
    efs_monitor_leave(monitor);
}

void efs_holdover_close(struct efs_holdover *h)
{
    efs_spill_close(h->spill);
    efs_table_free(&h->table);
    free(h->slots);
}

struct efs_held *efs_holdover_find(const struct efs_holdover *h, const struct efs_node *object,
                                   uint64_t index)
{
    struct efs_table_entry *entry = h->slot_count ? efs_table_find(&h->table, object, index) : NULL;
    return entry ? efs_container(entry, struct efs_held, entry) : NULL;
}

struct efs_held *efs_holdover_take(struct efs_holdover *h)
{
    struct efs_held *held = h->first_free;
    if (held)
        h->first_free = held->next_free;
    return held;
}

void efs_holdover_drop(struct efs_holdover *h, struct efs_held *held)
{
    if (held->entry.owner)
        efs_table_remove(&h->table, &held->entry);
    *held = (struct efs_held){.next_free = h->first_free};
    h->first_free = held;
}

void efs_holdover_write(struct efs_holdover *h, struct efs_held *held,
                        const struct efs_chunk *chunk)
{
    held->checksum = efs_spill_write(h->spill, held - h->slots, chunk->bytes, chunk->length);
}

void efs_holdover_publish(struct efs_holdover *h, struct efs_held *held, struct efs_chunk *chunk)
{
    efs_table_add(&h->table, &held->entry, chunk->entry.owner, chunk->entry.number);
    chunk->is_spilled = chunk->pins == 1;
}

bool efs_holdover_read(struct efs_holdover *h, struct efs_monitor *monitor, struct efs_chunk *chunk)
{
    efs_monitor_enter(monitor);
    struct efs_held *held = efs_holdover_find(h, chunk->entry.owner, chunk->entry.number);
    uint64_t checksum = held ? held->checksum : 0;
    /* The kernel reads on into rows that are not due yet, and that must not use them up. */
    bool is_last = held && efs_due_is_met(held->due, chunk->asked_for);
    if (is_last) {
        efs_table_remove(&h->table, &held->entry);
        held->entry.owner = NULL;
    }
    efs_monitor_leave(monitor);
    /* Any other slot may expire and be filled anew meanwhile, which the checksum shows. */
    bool found =
        held && efs_spill_read(h->spill, held - h->slots, checksum, chunk->bytes, chunk->length);
    if (is_last) {
        efs_monitor_enter(monitor);
        efs_holdover_drop(h, held);
        efs_monitor_leave(monitor);
    }
    return found;
}

void efs_holdover_review(struct efs_holdover *h, bool (*is_due)(void *context, struct efs_due due),
                         void *context)
{
    for (uint32_t i = 0; i < efs_min(h->slot_count, SLOTS_PER_REVIEW); i++) {
        h->next_reviewed = (h->next_reviewed + 1) % h->slot_count;
        struct efs_held *held = &h->slots[h->next_reviewed];
        if (held->entry.owner && !is_due(context, held->due))
            efs_holdover_drop(h, held);
    }
}
