/* Where an array's parameters, its table and its stored bytes enter, and are checked. */
#include "cache/format/array_chunks.h"

#include <inttypes.h>
#include <stdio.h>

#define REMEDY "replace the file with a good copy"
#define LARGEST_ADDRESS (UINT64_C(1) << 62)
#define FRAMING_BYTES (4 * EFS_KIB)
/* Compressors add little to what they cannot shrink, except lz4 in tiny blocks. */
#define MOST_GROWTH 8

static int fail_index(const struct efs_chunks *c, const char *what, struct efs_error *err)
{
    return efs_fail(err, -EBADMSG, "dataset %s: its %s is damaged; " REMEDY, c->name, what);
}

/* Makes a whole error of the cause in `cause`. */
static int fail_chunk(const struct efs_chunks *c, uint64_t number, const struct efs_error *cause,
                      struct efs_error *err)
{
    if (cause->code == -ENOMEM)
        return efs_fail_memory(err);
    struct efs_grid_box box;
    efs_grid_box(&c->grid, number, &box);
    char origin[EFS_ARRAY_MAX_RANK * 22] = "";
    for (unsigned d = 0, used = 0; d < c->grid.rank; d++)
        used += snprintf(origin + used, sizeof origin - used, "%s%" PRIu64, d ? ", " : "",
                         box.origin[d]);
    bool damaged = cause->code != -ENOTSUP;
    return efs_fail(err, damaged ? -EBADMSG : -ENOTSUP, "dataset %s: the %s at (%s) %s: %s; %s",
                    c->name, c->table ? "chunk" : "data", origin,
                    damaged ? "is damaged" : "cannot be decoded", cause->text,
                    damaged ? REMEDY : "rewrite the dataset with h5repack");
}

static bool take_parameters(struct efs_chunks *c, const struct efs_decoding *job)
{
    struct efs_index_text text = job->view->parameters;
    if (text.at % 8 != 0 || text.length < sizeof *c->array)
        return false;
    const struct efs_array *a = c->array = (const void *)efs_index_at(job->index, text);
    c->fill = (const uint8_t *)(a + 1);
    bool contiguous = a->flags & EFS_ARRAY_CONTIGUOUS;
    return a->filter_count <= (contiguous ? 0 : EFS_ARRAY_MAX_FILTERS) &&
           (contiguous ? a->address <= LARGEST_ADDRESS
                       : text.length - sizeof *a == a->element_bytes) &&
           efs_grid_init(&c->grid, a) && c->grid.size_bytes == job->view->size_bytes &&
           job->length > 0 && job->length <= efs_less(c->grid.size_bytes, job->offset);
}

/* The first entry from `low` whose number is at least `number`. */
static uint64_t search(const struct efs_array_chunk *table, uint64_t low, uint64_t high,
                       uint64_t number)
{
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (table[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool take_table(struct efs_chunks *c, const struct efs_decoding *job)
{
    if (!job->table)
        return job->view->table.length == 0;
    struct efs_index_text payload = job->table->payload;
    if (payload.length == 0)
        return true;
    if (payload.at % 8 != 0 || payload.length % sizeof *c->table != 0)
        return false;
    uint64_t count = payload.length / sizeof *c->table;
    c->table = (const void *)efs_index_at(job->table, payload);
    c->begin = search(c->table, 0, count, c->span.first_chunk);
    c->end = search(c->table, c->begin, count, c->span.last_chunk + 1);
    /* Only around the span, as the whole table may take longer than the decoding. */
    for (uint64_t i = efs_max(efs_less(c->begin, 1), 1); i < efs_min(c->end + 2, count); i++)
        if (c->table[i - 1].number >= c->table[i].number)
            return false;
    return true;
}

int efs_chunks_open(struct efs_chunks *c, const struct efs_decoding *job, struct efs_error *err)
{
    c->name = efs_index_at(job->index, job->view->name);
    c->table = NULL;
    c->begin = c->end = 0;
    if (!take_parameters(c, job))
        return fail_index(c, "description", err);
    efs_grid_span(&c->grid, job->offset, job->length, &c->span);
    if (c->array->flags & EFS_ARRAY_CONTIGUOUS) {
        c->begin = c->span.first_chunk;
        c->end = c->span.last_chunk + 1;
    } else if (!take_table(c, job)) {
        return fail_index(c, "chunk index", err);
    }
    return 0;
}

int efs_chunks_piece(const struct efs_chunks *c, uint64_t entry, struct efs_chunk_piece *piece,
                     struct efs_error *err)
{
    struct efs_grid_box box;
    uint64_t number = c->table ? c->table[entry].number : entry, chunk_bytes = c->grid.chunk_bytes;
    efs_grid_box(&c->grid, number, &box);
    struct efs_grid_share share = efs_grid_share(&c->grid, &box, &c->span);
    *piece = (struct efs_chunk_piece){.number = number, .share_bytes = share.bytes};
    if (share.bytes == 0)
        return 0;
    struct efs_array_chunk stored = {number, c->array->address + box.offset, chunk_bytes, 0};
    if (c->table)
        stored = c->table[entry];
    if (!box.partial || !(c->array->flags & EFS_ARRAY_RAW_EDGES))
        piece->filters = ~stored.filter_mask & ((1U << c->array->filter_count) - 1);
    if (piece->filters ? stored.stored_bytes > MOST_GROWTH * chunk_bytes + FRAMING_BYTES
                       : stored.stored_bytes != chunk_bytes) {
        struct efs_error cause;
        efs_error_set(&cause, -EBADMSG, "it is stored in %" PRIu32 " bytes, but holds %" PRIu64,
                      stored.stored_bytes, chunk_bytes);
        return fail_chunk(c, number, &cause, err);
    }
    piece->skipped_bytes = piece->filters ? 0 : share.begin;
    piece->length = piece->filters ? stored.stored_bytes : share.end - share.begin;
    /* Past the end of any container either way, but now sums are safe. */
    piece->address = efs_min(stored.address, LARGEST_ADDRESS) + piece->skipped_bytes;
    return 0;
}

int efs_chunks_check_place(const struct efs_chunks *c, const struct efs_chunk_piece *piece,
                           uint64_t container_bytes, struct efs_error *err)
{
    if (piece->address + piece->length <= container_bytes)
        return 0;
    struct efs_error cause;
    efs_error_set(&cause, -EBADMSG, "it reaches past the end of the file, which may be cut short");
    return fail_chunk(c, piece->number, &cause, err);
}

unsigned efs_chunks_buffers(const struct efs_chunks *c, const struct efs_chunk_piece *piece,
                            uint64_t *bytes)
{
    unsigned writers = 0;
    bool compressed = false;
    uint64_t length = c->grid.chunk_bytes;
    *bytes = 0;
    /* Forwards, following the most that each filter can have been given. */
    for (unsigned i = 0; i < c->array->filter_count; i++) {
        const struct efs_filter *filter = &c->array->filters[i];
        if (!(piece->filters >> i & 1))
            continue;
        if (filter->id == EFS_FILTER_FLETCHER32) {
            length += EFS_FLETCHER32_BYTES;
            continue;
        }
        writers++;
        *bytes = length;
        if (efs_filter_compresses(filter)) {
            length += (compressed ? length / 2 : length) + FRAMING_BYTES;
            compressed = true;
        }
    }
    return efs_min(writers, 2);
}

int efs_chunks_undo(const struct efs_chunks *c, const struct efs_chunk_piece *piece,
                    struct efs_filter_tools *tools, uint8_t *const buffers[2],
                    const uint8_t **bytes, struct efs_error *err)
{
    struct efs_error cause;
    struct efs_filter_job step = {.in = *bytes, .in_bytes = piece->length};
    uint64_t buffer_bytes;
    efs_chunks_buffers(c, piece, &buffer_bytes);
    for (unsigned i = c->array->filter_count, turn = 0; i-- > 0;) {
        const struct efs_filter *filter = &c->array->filters[i];
        if (!(piece->filters >> i & 1))
            continue;
        step.out = filter->id == EFS_FILTER_FLETCHER32 ? NULL : buffers[turn++ % 2];
        step.capacity = step.out ? buffer_bytes : step.in_bytes;
        if (efs_filter_undo(tools, filter, &step, &cause) < 0)
            return fail_chunk(c, piece->number, &cause, err);
        step.in = step.out ? step.out : step.in;
        step.in_bytes = step.out_bytes;
    }
    if (piece->filters && step.in_bytes != c->grid.chunk_bytes) {
        efs_error_set(&cause, -EBADMSG, "it decodes to %zu bytes instead of %" PRIu64,
                      step.in_bytes, c->grid.chunk_bytes);
        return fail_chunk(c, piece->number, &cause, err);
    }
    *bytes = step.in;
    return 0;
}
