/* Decoding jobs.
 *
 * A job is a span of a view. It stays open for more chunks while its input is fetched and inflated.
 * With its first byte of output it is *bound*: it adds the chunks that nobody has asked for yet, as
 * far as they are worth their memory, since they would otherwise cost the same work again. */
#include "cache/unpack/decoder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/unpack/input.h"
#include "cache/util/clock.h"
#include "cache/util/text.h"

#define MAX_MERGED_BYTES (4 * EFS_MIB)
#define WINDOW_CHUNKS 1024 /* of a band that is too large to decode whole */
#define MAX_STORE_WAIT_US (2 * EFS_SECOND)

struct job {
    struct efs_task task;
    struct efs_link in_view;
    struct efs_bands *bands;
    struct efs_view *view;
    struct efs_range span;
    bool urgent, is_submitted, is_bound;

    /* The thread's own. */
    struct efs_sink sink;
    struct efs_range placed; /* the chunk of the latest place */
    uint8_t *placed_bytes;
    bool lacks_memory;
    struct efs_held **held; /* NULL, or for each chunk the slot in which it is to wait, if any */

    /* Guarded by the monitor until the job is bound. */
    uint64_t first_index;
    size_t count;
    struct efs_chunk *chunks[]; /* by index; NULL where it fills none */
};

static struct job *job_at(const struct efs_link *link)
{
    return efs_container(link, struct job, in_view);
}

static struct efs_fetcher *fetcher_of(const struct job *job)
{
    return job->bands->workshop->fetcher;
}

static uint64_t end_of(struct efs_range range)
{
    return range.offset + range.length;
}

static struct efs_range range_of(const struct efs_chunk *chunk)
{
    return efs_grid_chunk(chunk->entry.owner, chunk->entry.number);
}

/* Pins a chunk of the span if it exists, and else makes it the job's if it fits in *room_bytes. */
static struct efs_chunk *take_along(struct job *job, uint64_t index, uint64_t *room_bytes)
{
    struct efs_chunks *memory = &fetcher_of(job)->chunks;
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
    struct job *job;
    uint64_t room_bytes;
    bool spills;
};

/* The slot in which a chunk of the job's is to wait, if it has or can get one. */
static struct efs_held *slot_for(struct job *job, uint64_t index)
{
    size_t at = index - job->first_index;
    if (!job->chunks[at] ||
        (!job->held && !(job->held = calloc(job->count, sizeof(struct efs_held *)))))
        return NULL;
    if (!job->held[at])
        job->held[at] = efs_holdover_take(&fetcher_of(job)->holdover);
    return job->held[at];
}

static bool keep_chunk(struct keeping *k, uint64_t index, struct efs_due due)
{
    struct efs_fetcher *f = fetcher_of(k->job);
    struct efs_node *object = &k->job->view->object;
    struct efs_held *held = efs_holdover_find(&f->holdover, object, index);
    if (held) {
        efs_holdover_expect(held, due);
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
        efs_holdover_expect(held, due);
    else
        efs_due_extend(&chunk->due, due);
    efs_chunk_unpin(chunk);
    return true;
}

static bool keep(void *context, struct efs_range range, struct efs_due due)
{
    struct keeping *k = context;
    const struct efs_node *object = &k->job->view->object;
    uint64_t last = efs_grid_index(object, end_of(range) - 1);
    for (uint64_t index = efs_grid_index(object, range.offset); index <= last; index++) {
        if (efs_grid_chunk(object, index).length > 0 && !keep_chunk(k, index, due))
            return false;
    }
    return true;
}

/* Begins with what follows the first chunk that was asked for, as a reader in order would. */
static void take_the_rest(struct job *job, uint64_t room_bytes)
{
    struct efs_node *object = &job->view->object;
    size_t first = 0;
    while (!job->chunks[first])
        first++;
    for (size_t i = 1; i < job->count; i++) {
        uint64_t index = job->first_index + (first + i) % job->count;
        if (efs_grid_chunk(object, index).length == 0 ||
            efs_chunks_find(&fetcher_of(job)->chunks, object, index))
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
static void await_store(struct job *job)
{
    struct efs_fetcher *f = fetcher_of(job);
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

static void bind_job(struct job *job)
{
    struct efs_fetcher *f = fetcher_of(job);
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

static uint8_t *place(struct efs_sink *sink, uint64_t offset, uint64_t *length)
{
    struct job *job = efs_container(sink, struct job, sink);
    if (offset - job->placed.offset >= job->placed.length) {
        if (job->placed.length == 0)
            bind_job(job);
        uint64_t index = efs_grid_index(&job->view->object, offset);
        struct efs_chunk *chunk =
            index - job->first_index < job->count ? job->chunks[index - job->first_index] : NULL;
        if (chunk && !chunk->bytes)
            job->lacks_memory |= !(chunk->bytes = malloc(chunk->length));
        job->placed = efs_grid_chunk(&job->view->object, index);
        job->placed_bytes = chunk ? chunk->bytes : NULL;
    }
    *length = end_of(job->placed) - offset;
    return job->placed_bytes ? job->placed_bytes + (offset - job->placed.offset) : NULL;
}

/* What the scratch takes beyond its own share comes out of the chunks' budget. */
static void count_excess(struct job *job, uint64_t scratch_bytes,
                         void (*count)(struct efs_chunks *, uint64_t))
{
    uint64_t excess = efs_less(scratch_bytes, job->bands->scratch.limit_bytes);
    if (excess == 0)
        return;
    efs_monitor_enter(fetcher_of(job)->monitor);
    count(&fetcher_of(job)->chunks, excess);
    fetcher_of(job)->decoding_bytes = efs_max(fetcher_of(job)->decoding_bytes, excess);
    efs_monitor_leave(fetcher_of(job)->monitor);
}

static int decode_in_scratch(struct job *job, struct efs_decoding *d, struct efs_error *err)
{
    struct efs_workshop *workshop = job->bands->workshop;
    uint64_t bytes;
    int rc = efs_format_scratch_bytes(d, &bytes, err);
    if (rc < 0)
        return rc;
    if (bytes > workshop->memory_bytes / 2)
        return efs_fail(
            err, -EFBIG, "%s: decoding one chunk takes %s; raise --memory to %" PRIu64 "M",
            job->view->object.name, efs_text_bytes(bytes).text, 2 * (bytes / EFS_MIB + 1));
    if (!(d->scratch = efs_scratch_take(&job->bands->scratch, bytes)))
        return efs_fail_memory(err);
    count_excess(job, bytes, efs_chunks_reserve);
    rc = workshop->stopping ? efs_fail_closing(err) : efs_format_decode(workshop->formats, d, err);
    count_excess(job, bytes, efs_chunks_unreserve);
    efs_scratch_give_back(&job->bands->scratch, d->scratch, bytes);
    return rc;
}

static int decode(struct job *job, struct efs_error *err)
{
    const struct efs_index_view *spec = job->view->spec;
    struct efs_part *part = job->view->part, *table = NULL;
    struct efs_input input = {
        .workshop = job->bands->workshop,
        .container = part->container,
        .use = spec->flags & EFS_VIEW_KEEP ? EFS_INPUT_DIRECT : EFS_INPUT_DECODE,
        .urgent = job->urgent,
    };
    /* libhdf5 reads its metadata again for every job. */
    if (spec->codec == EFS_CODEC_LIBRARY)
        input.use = EFS_INPUT_DECODE;
    int rc = efs_input_begin(&input, err);
    if (rc == 0 && spec->table.length > 0 &&
        (rc = efs_parts_get(job->bands->parts, part->container,
                            efs_index_at(part->index, spec->table), true, &table, err)) < 0)
        efs_error_set(err, rc, "dataset %s: %s", job->view->object.name, err->text);
    struct efs_decoding decoding = {.index = part->index,
                                    .view = spec,
                                    .table = table ? table->index : NULL,
                                    .offset = job->span.offset,
                                    .length = job->span.length,
                                    .reader = &input.reader,
                                    .sink = &job->sink};
    if (rc == 0)
        rc = decode_in_scratch(job, &decoding, err);
    efs_input_end(&input);
    for (size_t i = 0; rc == 0 && i < job->count; i++) {
        if (job->lacks_memory || !job->is_bound || (job->chunks[i] && !job->chunks[i]->bytes))
            rc = efs_fail_memory(err);
    }
    return rc;
}

/* Under the monitor. */
static void submit_waiting(struct efs_bands *b, struct efs_view *view)
{
    struct job *next = NULL;
    efs_list_each (link, &view->jobs) {
        struct job *job = job_at(link);
        if (job->is_submitted)
            return;
        if (!next || job->span.offset < next->span.offset)
            next = job;
    }
    if (next) {
        next->is_submitted = true;
        efs_pool_submit(b->pool, &next->task);
    }
}

static void start_jobs(struct efs_bands *b, struct efs_chunk **chunks, size_t count, bool urgent,
                       uint64_t merged_bytes);

static void run_job(struct efs_task *task)
{
    struct job *job = efs_container(task, struct job, task);
    struct efs_fetcher *f = fetcher_of(job);
    struct efs_error failure;
    int rc = failure.code = decode(job, &failure);
    if (rc < 0)
        efs_input_blame(job->view->part->container, &failure);
    else
        job->bands->workshop->bytes_decoded += job->span.length;
    for (size_t i = 0; rc == 0 && job->held && i < job->count; i++) {
        if (job->held[i])
            efs_holdover_write(&f->holdover, job->held[i], job->chunks[i]);
    }
    /* Damage in one band is no reason to fail its neighbours. */
    bool split = (rc == -EBADMSG || rc == -EFBIG) &&
                 efs_grid_band(&job->view->object, job->span.offset).length < job->span.length;

    efs_monitor_enter(f->monitor);
    efs_list_remove(&job->in_view);
    for (size_t i = 0; i < job->count; i++) {
        if (!job->chunks[i])
            continue;
        if (job->held && job->held[i] && rc == 0)
            efs_holdover_publish(&f->holdover, job->held[i], job->chunks[i]);
        else if (job->held && job->held[i])
            efs_holdover_drop(&f->holdover, job->held[i]);
        if (rc == 0)
            efs_fetcher_deliver(f, job->chunks[i], false);
        else if (split)
            start_jobs(job->bands, &job->chunks[i], 1, job->urgent, 0);
        else
            efs_fetcher_fail(job->chunks[i], &failure);
    }
    f->decoding_jobs--;
    if (job->bands->workshop->stopping) /* nothing dispatches any more */
        efs_fetcher_store_postponed(f);
    if (job->view->spec->flags & EFS_VIEW_IN_ORDER)
        submit_waiting(job->bands, job->view);
    efs_monitor_leave(f->monitor);
    free(job->held);
    free(job);
}

static bool join(struct efs_decoder *decoder, struct efs_chunk *chunk)
{
    (void)decoder;
    const struct efs_link *jobs = &efs_view_of(chunk->entry.owner)->jobs;
    for (const struct efs_link *link = jobs->prev; link != jobs; link = link->prev) {
        struct job *job = job_at(link);
        if (!job->is_bound && chunk->entry.number - job->first_index < job->count) {
            job->chunks[chunk->entry.number - job->first_index] = chunk;
            return true;
        }
    }
    return false;
}

/* The least that is decoded for a chunk. */
static struct efs_range span_around(const struct efs_chunk *chunk)
{
    struct efs_range range = range_of(chunk),
                     band = efs_grid_band(chunk->entry.owner, range.offset);
    if (band.length <= EFS_WHOLE_BAND_BYTES)
        return band;
    uint64_t window_bytes = WINDOW_CHUNKS * EFS_FINE_CHUNK_BYTES;
    uint64_t offset = range.offset - (range.offset - band.offset) % window_bytes;
    return (struct efs_range){offset, efs_min(window_bytes, end_of(band) - offset)};
}

static struct job *new_job(struct efs_bands *b, struct efs_view *view, struct efs_range span,
                           bool urgent)
{
    uint64_t first_index = efs_grid_index(&view->object, span.offset);
    size_t count = efs_grid_index(&view->object, end_of(span) - 1) - first_index + 1;
    struct job *job = calloc(1, sizeof *job + count * sizeof(struct efs_chunk *));
    if (!job)
        return NULL;
    *job = (struct job){.task.run = run_job,
                        .bands = b,
                        .view = view,
                        .span = span,
                        .urgent = urgent,
                        .sink.place = place,
                        .first_index = first_index,
                        .count = count};
    efs_list_append(&view->jobs, &job->in_view);
    b->workshop->fetcher->decoding_jobs++;
    return job;
}

/* Bands in a row share a job, and so a request, up to `merged_bytes`. */
static void start_jobs(struct efs_bands *b, struct efs_chunk **chunks, size_t count, bool urgent,
                       uint64_t merged_bytes)
{
    for (size_t i = 0; i < count; i++) {
        if (join(&b->decoder, chunks[i]))
            continue;
        struct efs_view *view = efs_view_of(chunks[i]->entry.owner);
        struct efs_range span = span_around(chunks[i]);
        for (size_t later = i + 1; later < count; later++) {
            struct efs_range next = span_around(chunks[later]);
            if (next.offset > end_of(span) || end_of(next) - span.offset > merged_bytes)
                break;
            span.length = end_of(next) - span.offset;
        }
        struct job *job = b->workshop->stopping ? NULL : new_job(b, view, span, urgent);
        if (!job) {
            struct efs_error failure;
            if (b->workshop->stopping)
                efs_fail_closing(&failure);
            else
                efs_fail_memory(&failure);
            efs_fetcher_fail(chunks[i], &failure);
            continue;
        }
        join(&b->decoder, chunks[i]);
        if (view->spec->flags & EFS_VIEW_IN_ORDER)
            submit_waiting(b, view);
        else
            (urgent ? efs_pool_submit_first : efs_pool_submit)(b->pool, &job->task);
    }
}

static void start(struct efs_decoder *decoder, struct efs_chunk **chunks, size_t count, bool urgent)
{
    struct efs_bands *b = efs_container(decoder, struct efs_bands, decoder);
    start_jobs(b, chunks, count, urgent, efs_min(MAX_MERGED_BYTES, b->scratch.limit_bytes / 4));
}

int efs_bands_init(struct efs_bands *b, uint64_t scratch_bytes, struct efs_error *err)
{
    b->decoder = (struct efs_decoder){join, start};
    /* Far more than there are processors, because most are waiting for the network. */
    unsigned threads = efs_clamp(b->workshop->memory_bytes / (2 * EFS_MIB), 4, 128);
    int rc = efs_pool_open("efs-decode", threads, &b->pool, err);
    if (rc == 0)
        efs_scratch_init(&b->scratch, scratch_bytes);
    return rc;
}

void efs_bands_free(struct efs_bands *b)
{
    if (!b->pool)
        return;
    efs_pool_close(b->pool);
    efs_scratch_destroy(&b->scratch);
}
