/* Brings a range of a file into memory. */
#include "cache/fetch/gather.h"

#include <stdlib.h>

#include "cache/catalog/extent.h"

/* `slices` is followed by as many iovecs, for efs_gather_view(). */
struct efs_slice {
    struct efs_waiter waiter;
    struct efs_gather *gather;
    struct efs_chunk *chunk; /* NULL for literal bytes */
    const uint8_t *literal;
    uint64_t offset, length; /* within the one or the other */
};

/* The next part of the range that lies within one extent and one chunk; empty at the end. */
static struct efs_extent part_at(const struct efs_gather *g, uint64_t done)
{
    if (done == g->length)
        return (struct efs_extent){0};
    struct efs_extent part = efs_extent_at(g->file, g->offset + done, g->length - done);
    if (part.object)
        part.length = efs_min(part.length, EFS_CHUNK_BYTES - part.offset % EFS_CHUNK_BYTES);
    return part;
}

uint64_t efs_gather_cost(const struct efs_fetcher *f, const struct efs_gather *g)
{
    uint64_t cost = 0;
    struct efs_extent part;
    for (uint64_t done = 0; (part = part_at(g, done)).length; done += part.length) {
        if (part.object)
            cost += efs_chunks_cost(&f->chunks, part.object, part.offset / EFS_CHUNK_BYTES);
    }
    return cost;
}

/* A chunk may have turned out shorter than the slice, if its object's size was unknown. */
static uint64_t slice_length(const struct efs_slice *slice)
{
    return slice->chunk ? efs_min(slice->length, slice->chunk->length - slice->offset)
                        : slice->length;
}

static void stop_waiting(struct efs_gather *g)
{
    for (size_t i = 0; i < g->count; i++)
        efs_list_remove(&g->slices[i].waiter.link);
}

static void on_chunk(struct efs_waiter *w, const struct efs_error *failure)
{
    struct efs_slice *slice = efs_container(w, struct efs_slice, waiter);
    struct efs_gather *g = slice->gather;
    if (failure)
        stop_waiting(g);
    else if (slice->chunk->from_origin)
        g->origin_bytes += slice_length(slice);
    if (failure || --g->missing == 0)
        g->ready(g, failure);
}

static bool add_slice(struct efs_fetcher *f, struct efs_gather *g, const struct efs_extent *part)
{
    struct efs_slice *slice = &g->slices[g->count];
    *slice =
        (struct efs_slice){.waiter.wake = on_chunk,
                           .gather = g,
                           .literal = part->literal,
                           .offset = part->object ? part->offset % EFS_CHUNK_BYTES : part->offset,
                           .length = part->length};
    if (part->object) {
        bool reading = g->purpose == EFS_GATHER_READ, filling = g->purpose == EFS_GATHER_FILL;
        struct efs_chunk *chunk =
            efs_fetcher_pin(f, part->object, part->offset / EFS_CHUNK_BYTES, reading);
        if (!chunk)
            return false;
        slice->chunk = chunk;
        chunk->readers += reading;
        if (chunk->state == EFS_CHUNK_LOADING || (filling && chunk->state == EFS_CHUNK_STORING)) {
            efs_list_append(filling ? &chunk->stored : &chunk->loaded, &slice->waiter.link);
            g->missing++;
        }
    }
    g->count++;
    return true;
}

static bool add_slices(struct efs_fetcher *f, struct efs_gather *g)
{
    size_t count = 0;
    uint64_t done = 0;
    do {
        done += part_at(g, done).length;
        count++;
    } while (done < g->length);
    g->slices = malloc(count * (sizeof(struct efs_slice) + sizeof(struct iovec)));
    if (!g->slices)
        return false;
    struct efs_extent part;
    for (done = 0; (part = part_at(g, done)).length; done += part.length) {
        if (!add_slice(f, g, &part))
            return false;
    }
    return true;
}

void efs_gather_start(struct efs_fetcher *f, struct efs_gather *g)
{
    g->origin_bytes = g->count = g->missing = 0;
    if (!add_slices(f, g)) {
        struct efs_error failure;
        efs_fail_memory(&failure);
        stop_waiting(g);
        g->ready(g, &failure);
    } else if (g->missing == 0) {
        g->ready(g, NULL);
    }
}

const struct iovec *efs_gather_view(struct efs_gather *g, size_t *count)
{
    struct iovec *view = (struct iovec *)&g->slices[g->count];
    for (size_t i = 0; i < g->count; i++) {
        const struct efs_slice *slice = &g->slices[i];
        const uint8_t *bytes = slice->chunk ? slice->chunk->bytes : slice->literal;
        view[i] = (struct iovec){.iov_base = (void *)(bytes + slice->offset),
                                 .iov_len = slice_length(slice)};
    }
    *count = g->count;
    return view;
}

bool efs_gather_has_reader(const struct efs_gather *g)
{
    for (size_t i = 0; i < g->count; i++) {
        if (g->slices[i].chunk && g->slices[i].chunk->readers > 0)
            return true;
    }
    return false;
}

uint64_t efs_gather_uncached_bytes(const struct efs_gather *g)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < g->count; i++) {
        if (g->slices[i].chunk && !g->slices[i].chunk->on_disk)
            bytes += slice_length(&g->slices[i]);
    }
    return bytes;
}

void efs_gather_release(struct efs_gather *g, bool served)
{
    stop_waiting(g);
    for (size_t i = 0; i < g->count; i++) {
        struct efs_chunk *chunk = g->slices[i].chunk;
        if (!chunk)
            continue;
        chunk->readers -= g->purpose == EFS_GATHER_READ;
        if (served)
            efs_chunk_serve(chunk, g->slices[i].length);
        efs_chunk_unpin(chunk);
    }
    free(g->slices);
    g->slices = NULL;
    g->count = 0;
}
