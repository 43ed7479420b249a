/* Chooses what a job keeps beyond what was asked for: all of it, or the rows that are due. */
#include "cache/unpack/surplus.h"

#include <stdlib.h>
#include <unistd.h>

#include "cache/util/clock.h"

#define MAX_STORE_WAIT_US (2 * EFS_SECOND)

/* Pins a chunk of the span if it exists, and else makes it the job's if it fits in *room_bytes. */
static struct efs_chunk *take_along(struct efs_band_job *job, uint64_t index, uint64_t *room_bytes)
{
    struct efs_chunks *memory = &job->fetcher->chunks;
    struct efs_node *object = &job->view->object;
    struct efs_chunk *chunk = efs_chunks_find(memory, object, index);
    if (!chunk) {
        uint64_t cost = efs_chunks_cost(memory, object, index);
        if (cost > *room_bytes || !(chunk = efs_chunks_add(memory, object, index)))
            return NULL;
        *room_bytes -= cost;
        job->chunks[index - job->first_index] = chunk;
    }
    efs_chunk_pin(chunk);
    return chunk;
}

struct keeping {
    struct efs_band_job *job;
    uint64_t room_bytes;
    bool spills;
};

/* The slot in which a chunk of the job's is to wait, if it has or can get one. */
static struct efs_held *slot_for(struct efs_band_job *job, uint64_t index)
{
    size_t at = index - job->first_index;
    if (!job->chunks[at] ||
        (!job->held && !(job->held = calloc(job->count, sizeof(struct efs_held *)))))
        return NULL;
    if (!job->held[at])
        job->held[at] = efs_holdover_take(&job->fetcher->holdover);
    return job->held[at];
}

static bool keep_chunk(struct keeping *k, uint64_t index, struct efs_due due)
{
    struct efs_fetcher *f = k->job->fetcher;
    struct efs_node *object = &k->job->view->object;
    struct efs_held *held = efs_holdover_find(&f->holdover, object, index);
    if (held) {
        efs_due_extend(&held->due, due);
        return true;
    }
    /* Beside a spill file, memory is only for the way there and back. */
    if (k->spills) {
        efs_chunks_forget_idle(&f->chunks, object, index);
        if (!f->holdover.first_free && !efs_chunks_find(&f->chunks, object, index))
            return false;
    }
    struct efs_chunk *chunk = take_along(k->job, index, &k->room_bytes);
    if (!chunk)
        return false;
    if (k->spills && (held = slot_for(k->job, index)))
        efs_due_extend(&held->due, due);
    else
        efs_due_extend(&chunk->due, due);
    efs_chunk_unpin(chunk);
    return true;
}

static bool keep(void *context, struct efs_range range, struct efs_due due)
{
    struct keeping *k = context;
    const struct efs_node *object = &k->job->view->object;
    uint64_t last = efs_grid_index(object, efs_range_end(range) - 1);
    for (uint64_t index = efs_grid_index(object, range.offset); index <= last; index++) {
        if (efs_grid_chunk(object, index).length > 0 && !keep_chunk(k, index, due))
            return false;
    }
    return true;
}

/* Begins with what follows the first chunk that was asked for, as a reader in order would. */
static void take_the_rest(struct efs_band_job *job, uint64_t room_bytes)
{
    struct efs_node *object = &job->view->object;
    size_t first = 0;
    while (!job->chunks[first])
        first++;
    for (size_t i = 1; i < job->count; i++) {
        uint64_t index = job->first_index + (first + i) % job->count;
        if (efs_grid_chunk(object, index).length == 0 ||
            efs_chunks_find(&job->fetcher->chunks, object, index))
            continue;
        struct efs_chunk *chunk = take_along(job, index, &room_bytes);
        if (!chunk)
            return;
        efs_chunk_unpin(chunk);
    }
}

static uint64_t free_bytes(const struct efs_fetcher *f)
{
    return efs_less(f->chunks.limit_bytes, f->chunks.busy_bytes + f->chunks.kept_bytes);
}

/* Under the monitor. What is left out for want of memory must be fetched and decoded again, which
 * takes longer than a commit. */
static void await_store(struct efs_band_job *job)
{
    struct efs_fetcher *f = job->fetcher;
    uint64_t until_us = efs_now_us() + MAX_STORE_WAIT_US;
    while (free_bytes(f) < job->span.length + job->count * efs_chunk_cost(0) &&
           f->storing_bytes > 0 && efs_fetcher_store_room(f) >= job->span.length &&
           efs_now_us() < until_us) {
        efs_fetcher_store_postponed(f);
        efs_monitor_leave(f->monitor);
        usleep(2 * EFS_MS);
        efs_monitor_enter(f->monitor);
    }
}

/* Under the monitor, which it leaves meanwhile. Before any band is stored, or none would be left.
 */
static void claim_holdover(struct efs_fetcher *f)
{
    if (f->holdover.is_claimed || f->holdover.room_bytes == 0)
        return;
    f->holdover.is_claimed = true;
    efs_monitor_leave(f->monitor);
    efs_holdover_open(&f->holdover, f->monitor, efs_store_usage(f->store));
    efs_monitor_enter(f->monitor);
}

void efs_surplus_bind(struct efs_band_job *job)
{
    struct efs_fetcher *f = job->fetcher;
    struct efs_outlook *outlook = job->bands->outlook;
    efs_monitor_enter(f->monitor);
    bool is_dear = job->view->spec->flags & EFS_VIEW_KEEP;
    if (is_dear) {
        claim_holdover(f);
        await_store(job);
    }
    job->is_bound = true;
    struct keeping keeping = {job, free_bytes(f), is_dear && f->holdover.slot_count > 0};
    if (!outlook->foresee(outlook, &job->view->object, job->span, keep, &keeping) ||
        (is_dear && efs_fetcher_store_room(f) >= job->span.length))
        take_the_rest(job, free_bytes(f));
    efs_monitor_leave(f->monitor);
}
