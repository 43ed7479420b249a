/* Decoding jobs, from the first chunk that is asked for to their delivery. */
#include "cache/unpack/decoder.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cache/unpack/input.h"
#include "cache/unpack/surplus.h"
#include "cache/util/text.h"

#define MAX_MERGED_BYTES (4 * EFS_MIB)
#define WINDOW_CHUNKS 1024 /* of a band that is too large to decode whole */

static struct efs_band_job *job_at(const struct efs_link *link)
{
    return efs_container(link, struct efs_band_job, in_view);
}

static struct efs_range range_of(const struct efs_chunk *chunk)
{
    return efs_grid_chunk(chunk->entry.owner, chunk->entry.number);
}

static uint8_t *place(struct efs_sink *sink, uint64_t offset, uint64_t *length)
{
    struct efs_band_job *job = efs_container(sink, struct efs_band_job, sink);
    if (offset - job->placed.offset >= job->placed.length) {
        if (job->placed.length == 0)
            efs_surplus_bind(job);
        uint64_t index = efs_grid_index(&job->view->object, offset);
        struct efs_chunk *chunk =
            index - job->first_index < job->count ? job->chunks[index - job->first_index] : NULL;
        if (chunk && !chunk->bytes)
            job->lacks_memory |= !(chunk->bytes = malloc(chunk->length));
        job->placed = efs_grid_chunk(&job->view->object, index);
        job->placed_bytes = chunk ? chunk->bytes : NULL;
    }
    *length = efs_range_end(job->placed) - offset;
    return job->placed_bytes ? job->placed_bytes + (offset - job->placed.offset) : NULL;
}

/* What the scratch takes beyond its own share comes out of the chunks' budget. */
static void count_excess(struct efs_band_job *job, uint64_t scratch_bytes,
                         void (*count)(struct efs_chunks *, uint64_t))
{
    uint64_t excess = efs_less(scratch_bytes, job->bands->scratch.limit_bytes);
    if (excess == 0)
        return;
    efs_monitor_enter(job->fetcher->monitor);
    count(&job->fetcher->chunks, excess);
    job->fetcher->decoding_bytes = efs_max(job->fetcher->decoding_bytes, excess);
    efs_monitor_leave(job->fetcher->monitor);
}

static int decode_in_scratch(struct efs_band_job *job, struct efs_decoding *d,
                             struct efs_error *err)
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

static int decode(struct efs_band_job *job, struct efs_error *err)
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
    struct efs_band_job *next = NULL;
    efs_list_each (link, &view->jobs) {
        struct efs_band_job *job = job_at(link);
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
    struct efs_band_job *job = efs_container(task, struct efs_band_job, task);
    struct efs_fetcher *f = job->fetcher;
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
        struct efs_band_job *job = job_at(link);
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
    return (struct efs_range){offset, efs_min(window_bytes, efs_range_end(band) - offset)};
}

static struct efs_band_job *new_job(struct efs_bands *b, struct efs_view *view,
                                    struct efs_range span, bool urgent)
{
    uint64_t first_index = efs_grid_index(&view->object, span.offset);
    size_t count = efs_grid_index(&view->object, efs_range_end(span) - 1) - first_index + 1;
    struct efs_band_job *job = calloc(1, sizeof *job + count * sizeof(struct efs_chunk *));
    if (!job)
        return NULL;
    *job = (struct efs_band_job){.task.run = run_job,
                                 .bands = b,
                                 .fetcher = b->workshop->fetcher,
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
            if (next.offset > efs_range_end(span) ||
                efs_range_end(next) - span.offset > merged_bytes)
                break;
            span.length = efs_range_end(next) - span.offset;
        }
        struct efs_band_job *job = b->workshop->stopping ? NULL : new_job(b, view, span, urgent);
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
