/* Decodes a span of an array in few reads and little memory.
 *
 * The span's pieces are taken in *groups* and sorted by address. Neighbours form a *batch*, which
 * is one read. Scratch holds the filters' first buffer, then the batch, then their second buffer.
 */
#include "cache/format/array.h"

#include <stdlib.h>

#include "cache/format/array_chunks.h"
#include "cache/format/array_scatter.h"

#define GROUP_PIECES 8192
#define BATCH_BYTES (4 * EFS_MIB)
#define GAP_BYTES (32 * EFS_KIB)
/* So that a large chunk takes along the small ones at the array's edge. */
#define COMPANY_BYTES EFS_MIB

struct batch {
    const struct efs_chunk_piece *pieces, *largest;
    size_t count;
    uint64_t address, length;
    uint64_t stored_at, second_at, scratch_bytes; /* the layout of scratch */
};

struct decoder {
    const struct efs_decoding *job;
    struct efs_error *err;
    struct efs_chunks chunks;
    struct efs_chunk_piece *group;
    size_t group_count;
    bool group_is_all; /* so it need not be found again */
    uint64_t written_bytes, scratch_bytes;

    struct efs_scatter scatter;
    struct efs_filter_tools tools;
    bool sink_is_open;
};

typedef int batch_visit(struct decoder *d, const struct batch *b);

bool efs_array_knows_filter(const struct efs_filter *filter)
{
    return efs_filter_known(filter);
}

bool efs_array_plan_view(const struct efs_array *array, struct efs_view_plan *view)
{
    struct efs_grid grid;
    if (array->filter_count > EFS_ARRAY_MAX_FILTERS || !efs_grid_init(&grid, array))
        return false;
    view->codec = EFS_CODEC_ARRAY;
    view->size_bytes = grid.size_bytes;
    efs_grid_bands(&grid, array->filter_count == 0, &view->period_bytes, &view->band_bytes);
    view->flags = 0;
    for (unsigned i = 0; i < array->filter_count; i++)
        if (efs_filter_compresses(&array->filters[i]))
            view->flags = EFS_VIEW_KEEP;
    return true;
}

static int by_address(const void *a, const void *b)
{
    const struct efs_chunk_piece *x = a, *y = b;
    return (x->address > y->address) - (x->address < y->address);
}

static int find_group(struct decoder *d, uint64_t *entry)
{
    bool sorted = true;
    for (d->group_count = 0; *entry < d->chunks.end && d->group_count < GROUP_PIECES; ++*entry) {
        struct efs_chunk_piece *piece = &d->group[d->group_count];
        int rc = efs_chunks_piece(&d->chunks, *entry, piece, d->err);
        if (rc < 0)
            return rc;
        if (piece->share_bytes > 0 && d->group_count++ > 0)
            sorted &= piece[-1].address <= piece->address;
    }
    if (!sorted)
        qsort(d->group, d->group_count, sizeof *d->group, by_address);
    return 0;
}

static void lay_out(const struct decoder *d, struct batch *b)
{
    uint64_t second_bytes = 0;
    for (size_t i = 0; i < b->count; i++) {
        uint64_t bytes;
        if (efs_chunks_buffers(&d->chunks, &b->pieces[i], &bytes) == 2)
            second_bytes = efs_max(second_bytes, bytes);
        b->stored_at = efs_max(b->stored_at, bytes);
    }
    /* A lone chunk's stored bytes have been used by the time that the second buffer is written. */
    b->second_at = b->stored_at + (b->count > 1 ? b->length : 0);
    b->scratch_bytes = efs_max(b->stored_at + b->length, b->second_at + second_bytes);
}

static struct batch find_batch(const struct decoder *d, size_t first)
{
    const struct efs_chunk_piece *pieces = d->group + first;
    struct batch b = {.pieces = pieces,
                      .largest = pieces,
                      .count = 1,
                      .address = pieces->address,
                      .length = pieces->length};
    for (; first + b.count < d->group_count; b.count++) {
        const struct efs_chunk_piece *next = &pieces[b.count];
        const struct efs_chunk_piece *largest = next->length > b.largest->length ? next : b.largest;
        uint64_t length = efs_max(b.length, next->address + next->length - b.address);
        if (next->address > b.address + b.length + GAP_BYTES ||
            length > efs_max(BATCH_BYTES, largest->length + COMPANY_BYTES))
            break;
        b.largest = largest;
        b.length = length;
    }
    lay_out(d, &b);
    return b;
}

/* Begins with the batch of the largest piece: until that is decoded, others may join the span. */
static int visit_group(struct decoder *d, batch_visit *visit)
{
    size_t start = 0;
    uint64_t most_bytes = 0;
    for (size_t first = 0; first < d->group_count;) {
        struct batch b = find_batch(d, first);
        if (b.largest->length > most_bytes) {
            most_bytes = b.largest->length;
            start = first;
        }
        first += b.count;
    }
    for (size_t done = 0; done < d->group_count;) {
        struct batch b = find_batch(d, (start + done) % d->group_count);
        int rc = visit(d, &b);
        if (rc < 0)
            return rc;
        done += b.count;
    }
    return 0;
}

static int visit_batches(struct decoder *d, batch_visit *visit)
{
    if (d->group_is_all)
        return visit_group(d, visit);
    int rc = 0;
    for (uint64_t entry = d->chunks.begin, groups = 1; rc == 0 && entry < d->chunks.end; groups++) {
        rc = find_group(d, &entry);
        d->group_is_all = groups == 1 && entry == d->chunks.end;
        if (rc == 0)
            rc = visit_group(d, visit);
    }
    return rc;
}

static int measure_batch(struct decoder *d, const struct batch *b)
{
    d->scratch_bytes = efs_max(d->scratch_bytes, b->scratch_bytes);
    return 0;
}

static int announce_batch(struct decoder *d, const struct batch *b)
{
    struct efs_reader *reader = d->job->reader;
    for (size_t i = 0; i < b->count; i++) {
        int rc = efs_chunks_check_place(&d->chunks, &b->pieces[i], reader->size_bytes, d->err);
        if (rc < 0)
            return rc;
        d->written_bytes += b->pieces[i].share_bytes;
    }
    if (!(d->job->view->flags & EFS_VIEW_KEEP) && b->length > 0)
        reader->expect(reader, EFS_CONTAINER_OBJECT, b->address, b->length);
    return 0;
}

/* Unwritten chunks may be far too many to visit, so the whole span is filled beneath the others. */
static void open_sink(struct decoder *d)
{
    if (!d->sink_is_open && d->written_bytes < d->job->length)
        efs_scatter_fill(&d->scatter, d->chunks.fill, d->chunks.array->element_bytes);
    d->sink_is_open = true;
}

static int decode_piece(struct decoder *d, const struct batch *b,
                        const struct efs_chunk_piece *piece, bool *batch_is_read)
{
    struct efs_grid_box box;
    efs_grid_box(&d->chunks.grid, piece->number, &box);
    if (d->sink_is_open && !efs_scatter_wants(&d->scatter, &box))
        return 0;
    struct efs_reader *reader = d->job->reader;
    uint8_t *scratch = d->job->scratch, *stored = scratch + b->stored_at;
    int rc = 0;
    if (!*batch_is_read && b->length > 0)
        rc = reader->read(reader, EFS_CONTAINER_OBJECT, b->address, b->length, stored, d->err);
    *batch_is_read = true;
    uint8_t *const buffers[] = {scratch, scratch + b->second_at};
    const uint8_t *bytes = stored + (piece->address - b->address);
    if (rc == 0)
        rc = efs_chunks_undo(&d->chunks, piece, &d->tools, buffers, &bytes, d->err);
    if (rc < 0)
        return rc;
    open_sink(d);
    efs_scatter_chunk(&d->scatter, &box, bytes, piece->skipped_bytes);
    return 0;
}

static int decode_batch(struct decoder *d, const struct batch *b)
{
    bool is_read = false;
    int rc = decode_piece(d, b, b->largest, &is_read);
    for (size_t i = 0; rc == 0 && i < b->count; i++)
        if (&b->pieces[i] != b->largest)
            rc = decode_piece(d, b, &b->pieces[i], &is_read);
    return rc;
}

static int open_decoder(struct decoder *d, const struct efs_decoding *job, struct efs_error *err)
{
    *d = (struct decoder){.job = job, .err = err, .scatter = {.job = job, .grid = &d->chunks.grid}};
    int rc = efs_chunks_open(&d->chunks, job, err);
    if (rc < 0)
        return rc;
    d->group =
        calloc(efs_clamp(d->chunks.end - d->chunks.begin, 1, GROUP_PIECES), sizeof *d->group);
    return d->group ? 0 : efs_fail_memory(err);
}

static void close_decoder(struct decoder *d)
{
    efs_filter_free_tools(&d->tools);
    free(d->group);
}

int efs_array_scratch_bytes(const struct efs_decoding *job, uint64_t *bytes, struct efs_error *err)
{
    struct decoder d;
    int rc = open_decoder(&d, job, err);
    if (rc == 0)
        rc = visit_batches(&d, measure_batch);
    if (rc == 0)
        *bytes = d.scratch_bytes;
    close_decoder(&d);
    return rc;
}

int efs_array_decode(const struct efs_decoding *job, struct efs_error *err)
{
    struct decoder d;
    int rc = open_decoder(&d, job, err);
    if (rc == 0)
        rc = visit_batches(&d, announce_batch);
    if (rc == 0)
        rc = visit_batches(&d, decode_batch);
    if (rc == 0)
        open_sink(&d);
    close_decoder(&d);
    return rc;
}
