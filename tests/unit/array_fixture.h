/* An array in a container in memory, made element by element, and a reader and a sink for it. */
#ifndef EFS_TESTS_ARRAY_FIXTURE_H
#define EFS_TESTS_ARRAY_FIXTURE_H

#include "tests/unit/filter_fixture.h"

#include "cache/format/array.h"
#include "cache/util/buffer.h"

#define LARGEST_ELEMENT 16

struct world {
    /* The index's bytes. */
    struct {
        struct efs_array array;
        uint8_t fill[LARGEST_ELEMENT];
        char name[8];
    } text;
    unsigned unwritten_percent, skipped_percent, gap_bytes;
    bool out_of_order;

    uint8_t *expected; /* the whole view */
    struct efs_buffer container;
    struct efs_array_chunk *chunks;
    size_t chunk_count;
    struct efs_index_view view;

    struct efs_reader reader;
    int read_error;
    uint64_t reads, read_bytes, largest_read_bytes, expected_bytes;

    /* The sink gives pages that are apart in memory, and none where a seeded draw says so. */
    struct efs_sink sink;
    uint64_t offset, length, page_bytes, hole_seed, places;
    unsigned hole_percent;
    uint8_t **pages;

    uint64_t scratch_bytes;
    struct efs_error err;
};

static inline uint64_t product(const uint64_t *numbers, unsigned count)
{
    uint64_t result = 1;
    while (count-- > 0)
        result *= numbers[count];
    return result;
}

static inline uint64_t across(const struct efs_array *a, unsigned d)
{
    return (a->shape[d] + a->chunk[d] - 1) / a->chunk[d];
}

static inline uint64_t count_chunks(const struct efs_array *a)
{
    uint64_t count = 1;
    for (unsigned d = 0; d < a->rank; d++)
        count *= across(a, d);
    return count;
}

/* Where an element of a chunk is in the view; false if it is padding. */
static inline bool locate(const struct efs_array *a, uint64_t number, uint64_t element,
                          uint64_t *offset)
{
    uint64_t index[EFS_ARRAY_MAX_RANK] = {0};
    for (unsigned d = a->rank; d-- > 0; number /= across(a, d), element /= a->chunk[d]) {
        index[d] = number % across(a, d) * a->chunk[d] + element % a->chunk[d];
        if (index[d] >= a->shape[d])
            return false;
    }
    *offset = 0;
    for (unsigned i = 0; i < a->rank; i++) {
        unsigned d = a->flags & EFS_ARRAY_CHANNELS_LAST ? (unsigned[]){0, 2, 3, 1}[i % 4] : i;
        *offset = *offset * a->shape[d] + index[d];
    }
    *offset *= a->element_bytes;
    return true;
}

static inline void store_chunk(struct world *w, struct efs_array_chunk *entry, uint64_t *seed)
{
    const struct efs_array *a = &w->text.array;
    uint64_t elements = product(a->chunk, a->rank), offset;
    struct bytes bytes = {allocate(elements * a->element_bytes), elements * a->element_bytes};
    bool partial = false;
    fill_mixed(bytes.data, bytes.length, seed);
    for (uint64_t i = 0; i < elements; i++) {
        uint8_t *element = bytes.data + i * a->element_bytes;
        if (locate(a, entry->number, i, &offset)) {
            memcpy(w->expected + offset, element, a->element_bytes);
        } else {
            memset(element, 0xEE, a->element_bytes);
            partial = true;
        }
    }
    for (unsigned i = 0; i < a->filter_count && !(partial && a->flags & EFS_ARRAY_RAW_EDGES); i++)
        if (below(seed, 100) < w->skipped_percent || !apply_filter(&a->filters[i], &bytes))
            entry->filter_mask |= 1U << i;
    efs_buffer_printf(&w->container, "%*s", (int)w->gap_bytes, "");
    entry->address = w->container.length;
    entry->stored_bytes = bytes.length;
    assert_int_equal(efs_buffer_append(&w->container, bytes.data, bytes.length), 0);
    free(bytes.data);
}

static inline int world_read(struct efs_reader *r, unsigned object, uint64_t offset, size_t length,
                             void *into, struct efs_error *err)
{
    struct world *w = efs_container(r, struct world, reader);
    assert_int_equal(object, EFS_CONTAINER_OBJECT);
    assert_true(offset <= r->size_bytes && length <= r->size_bytes - offset);
    if (w->read_error)
        return efs_fail(err, w->read_error, "the origin is down");
    w->reads++;
    w->read_bytes += length;
    w->largest_read_bytes = efs_max(w->largest_read_bytes, length);
    memcpy(into, w->container.data + offset, length);
    return 0;
}

static inline void world_expect(struct efs_reader *r, unsigned object, uint64_t offset,
                                uint64_t length)
{
    struct world *w = efs_container(r, struct world, reader);
    assert_true(object == EFS_CONTAINER_OBJECT && offset < r->size_bytes && w->reads == 0);
    w->expected_bytes += length;
}

static inline uint64_t page_length(const struct world *w, uint64_t page)
{
    return efs_min(w->page_bytes, w->length - page * w->page_bytes);
}

static inline uint8_t *world_place(struct efs_sink *sink, uint64_t offset, uint64_t *length)
{
    struct world *w = efs_container(sink, struct world, sink);
    assert_in_range(offset, w->offset, w->offset + w->length - 1);
    uint64_t page = (offset - w->offset) / w->page_bytes, at = (offset - w->offset) % w->page_bytes;
    w->places++;
    *length = page_length(w, page) - at;
    return w->pages[page] ? w->pages[page] + at : NULL;
}

static inline void plan_view(struct world *w)
{
    struct efs_view_plan plan;
    assert_true(efs_array_plan_view(&w->text.array, &plan));
    strcpy(w->text.name, "/a/b");
    w->view = (struct efs_index_view){
        .name = {offsetof(struct world, text.name), 4},
        .table = {offsetof(struct world, text.name), 4},
        .parameters = {0, sizeof w->text.array + w->text.array.element_bytes},
        .size_bytes = plan.size_bytes,
        .period_bytes = plan.period_bytes,
        .band_bytes = plan.band_bytes,
        .codec = plan.codec,
        .flags = plan.flags,
    };
}

/* Takes a world with its array and the four settings after it. */
static inline void make_world(struct world *w, uint64_t seed)
{
    struct efs_array *a = &w->text.array;
    if (a->flags & EFS_ARRAY_CONTIGUOUS) {
        memcpy(a->chunk, a->shape, sizeof a->chunk);
        a->address = w->gap_bytes;
    }
    plan_view(w);
    assert_int_equal(w->view.size_bytes, product(a->shape, a->rank) * a->element_bytes);
    fill_random(w->text.fill, sizeof w->text.fill, next_random(&seed));
    w->expected = allocate(w->view.size_bytes);
    for (uint64_t at = 0; at < w->view.size_bytes; at += a->element_bytes)
        memcpy(w->expected + at, w->text.fill, a->element_bytes);
    w->container.limit = EFS_GIB;
    w->chunks = (struct efs_array_chunk *)allocate(count_chunks(a) * sizeof *w->chunks);
    for (uint64_t number = 0; number < count_chunks(a); number++)
        if (below(&seed, 100) >= w->unwritten_percent)
            w->chunks[w->chunk_count++] = (struct efs_array_chunk){.number = number};
    /* A step that is a large prime visits every chunk once. */
    for (size_t i = 0; i < w->chunk_count; i++)
        store_chunk(w, &w->chunks[i * (w->out_of_order ? 1000003 : 1) % w->chunk_count], &seed);
    w->reader = (struct efs_reader){w->container.length, world_read, world_expect, NULL, NULL};
    w->sink.place = world_place;
    w->page_bytes = 16 * EFS_KIB;
}

static inline void free_world(struct world *w)
{
    free(w->expected);
    free(w->chunks);
    efs_buffer_free(&w->container);
}

static inline int run_decoder(struct world *w)
{
    struct efs_index index = {.bytes = (const char *)&w->text};
    struct efs_index table = {.bytes = (const char *)w->chunks,
                              .payload = {0, w->chunk_count * sizeof *w->chunks}};
    struct efs_decoding job = {&index, &w->view, &table, w->offset, w->length, NULL, NULL, NULL};
    int rc = efs_array_scratch_bytes(&job, &w->scratch_bytes, &w->err);
    if (rc < 0 || w->scratch_bytes > 64 * EFS_MIB)
        return rc < 0 ? rc : -E2BIG;
    job.reader = &w->reader;
    job.sink = &w->sink;
    job.scratch = allocate(w->scratch_bytes);
    rc = efs_array_decode(&job, &w->err);
    free(job.scratch);
    return rc;
}

/* Returns the decoder's error, or 1 if it gave a wrong byte, or 0. */
static inline int decode(struct world *w, uint64_t offset, uint64_t length)
{
    uint64_t count = (length + w->page_bytes - 1) / w->page_bytes;
    w->offset = offset;
    w->length = length;
    w->reads = w->read_bytes = w->largest_read_bytes = w->expected_bytes = w->places = 0;
    w->pages = (uint8_t **)allocate(count * sizeof *w->pages);
    for (uint64_t i = 0; i < count; i++)
        w->pages[i] =
            below(&w->hole_seed, 100) < w->hole_percent ? NULL : allocate(page_length(w, i));
    int rc = run_decoder(w);
    for (uint64_t i = 0; i < count; i++) {
        if (rc == 0 && w->pages[i])
            rc = memcmp(w->pages[i], w->expected + offset + i * w->page_bytes, page_length(w, i)) !=
                 0;
        free(w->pages[i]);
    }
    free(w->pages);
    return rc;
}

static inline void make_random_world(struct world *w, uint64_t seed)
{
    static const uint32_t sizes[] = {1, 1, 2, 3, 4, 8, 12, LARGEST_ELEMENT};
    static const uint64_t sides[] = {3000, 60, 18, 10, 6, 4};
    *w = (struct world){.hole_seed = seed};
    struct efs_array *a = &w->text.array;
    bool image = below(&seed, 4) == 0, contiguous = image && below(&seed, 4) == 0;
    a->flags = (image ? EFS_ARRAY_CHANNELS_LAST : 0) | (contiguous ? EFS_ARRAY_CONTIGUOUS : 0) |
               (below(&seed, 4) == 0 ? EFS_ARRAY_RAW_EDGES : 0);
    a->rank = image ? 4 : 1 + below(&seed, EFS_COUNT(sides));
    a->element_bytes = image ? 1 : sizes[below(&seed, EFS_COUNT(sizes))];
    for (unsigned d = 0; d < a->rank; d++) {
        uint64_t side = !image ? sides[a->rank - 1] : d < 2 ? 4 : 24, kind = below(&seed, 5);
        a->shape[d] = 1 + below(&seed, side);
        a->chunk[d] = kind == 0 ? 1 : kind < 3 ? a->shape[d] : 1 + below(&seed, a->shape[d] + 2);
    }
    /* Compressors are slow to start, so arrays of many chunks go without. */
    a->filter_count = contiguous || count_chunks(a) > 40 ? 0 : below(&seed, 5);
    for (unsigned i = 0; i < a->filter_count; i++)
        a->filters[i] = random_filter(&seed, a->element_bytes);
    w->unwritten_percent = contiguous || below(&seed, 2) ? 0 : below(&seed, 110);
    w->skipped_percent = 20 * below(&seed, 2);
    w->gap_bytes = count_chunks(a) < 20 && below(&seed, 3) == 0 ? 40000 : below(&seed, 9);
    w->out_of_order = below(&seed, 2);
    make_world(w, seed);
}

#endif
