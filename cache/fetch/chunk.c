/* Chunks in memory, and the budget that they share. */
#include "cache/fetch/chunk.h"

#include <stdlib.h>

static uint64_t cost(uint64_t length)
{
    return length + sizeof(struct efs_chunk);
}

static void destroy(struct efs_chunk *chunk)
{
    if (chunk->state != EFS_CHUNK_FAILED)
        efs_table_remove(&chunk->set->table, &chunk->entry);
    free(chunk->bytes);
    free(chunk);
}

static void shed_idle(struct efs_chunks *set, uint64_t limit_bytes)
{
    struct efs_link *link;
    while (set->busy_bytes + set->idle_bytes > limit_bytes && (link = efs_list_pop(&set->idle))) {
        struct efs_chunk *chunk = efs_container(link, struct efs_chunk, idle);
        set->idle_bytes -= cost(chunk->length);
        destroy(chunk);
    }
}

int efs_chunks_init(struct efs_chunks *set, uint64_t limit_bytes)
{
    *set = (struct efs_chunks){.limit_bytes = limit_bytes};
    efs_list_init(&set->idle);
    return efs_table_init(&set->table);
}

void efs_chunks_free(struct efs_chunks *set)
{
    shed_idle(set, 0);
    efs_table_free(&set->table);
}

void efs_chunks_reserve(struct efs_chunks *set, uint64_t bytes)
{
    set->busy_bytes += bytes;
    shed_idle(set, set->limit_bytes);
    set->peak_bytes = efs_max(set->peak_bytes, set->busy_bytes + set->idle_bytes);
}

void efs_chunks_unreserve(struct efs_chunks *set, uint64_t bytes)
{
    set->busy_bytes -= bytes;
}

uint64_t efs_chunk_length(const struct efs_node *object, uint64_t index)
{
    return efs_min(object->size_bytes - index * EFS_CHUNK_BYTES, EFS_CHUNK_BYTES);
}

struct efs_chunk *efs_chunks_find(const struct efs_chunks *set, const struct efs_node *object,
                                  uint64_t index)
{
    struct efs_table_entry *entry = efs_table_find(&set->table, object, index);
    return entry ? efs_container(entry, struct efs_chunk, entry) : NULL;
}

uint64_t efs_chunks_cost(const struct efs_chunks *set, const struct efs_node *object,
                         uint64_t index)
{
    const struct efs_chunk *chunk = efs_chunks_find(set, object, index);
    return chunk && chunk->pins ? 0 : cost(efs_chunk_length(object, index));
}

struct efs_chunk *efs_chunks_add(struct efs_chunks *set, struct efs_node *object, uint64_t index)
{
    struct efs_chunk *chunk = malloc(sizeof *chunk);
    if (!chunk)
        return NULL;
    *chunk = (struct efs_chunk){.set = set, .pins = 1, .length = efs_chunk_length(object, index)};
    efs_list_init(&chunk->loaded);
    efs_list_init(&chunk->stored);
    efs_chunks_reserve(set, cost(chunk->length));
    efs_table_add(&set->table, &chunk->entry, object, index);
    return chunk;
}

void efs_chunk_fit(struct efs_chunk *chunk)
{
    uint64_t length = efs_chunk_length(chunk->entry.owner, chunk->entry.number);
    if (length < chunk->length) {
        efs_chunks_unreserve(chunk->set, chunk->length - length);
        chunk->length = length;
    }
}

void efs_chunk_count_surplus(struct efs_chunk *chunk)
{
    chunk->counts_surplus = true;
    chunk->set->surplus_bytes += chunk->length;
}

void efs_chunk_serve(struct efs_chunk *chunk, uint64_t bytes)
{
    bytes = efs_min(bytes, chunk->length - chunk->served_bytes);
    chunk->served_bytes += bytes;
    if (chunk->counts_surplus)
        chunk->set->surplus_bytes -= bytes;
}

void efs_chunk_mark_failed(struct efs_chunk *chunk)
{
    efs_table_remove(&chunk->set->table, &chunk->entry);
    chunk->state = EFS_CHUNK_FAILED;
}

void efs_chunk_pin(struct efs_chunk *chunk)
{
    if (chunk->pins++ > 0)
        return;
    efs_list_remove(&chunk->idle);
    chunk->set->idle_bytes -= cost(chunk->length);
    chunk->set->busy_bytes += cost(chunk->length);
}

void efs_chunk_unpin(struct efs_chunk *chunk)
{
    struct efs_chunks *set = chunk->set;
    if (--chunk->pins > 0)
        return;
    set->busy_bytes -= cost(chunk->length);
    if (chunk->state == EFS_CHUNK_FAILED || chunk->served_bytes >= chunk->length) {
        destroy(chunk);
        return;
    }
    set->idle_bytes += cost(chunk->length);
    efs_list_append(&set->idle, &chunk->idle);
}
