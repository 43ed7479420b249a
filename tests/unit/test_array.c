/* Decoding arrays: against a plain reference, what it costs, and what damage does. */
#include "tests/unit/array_fixture.h"

static const struct efs_filter deflate_filter = {EFS_FILTER_DEFLATE, 1, {1}};
static const struct efs_filter checksum_filter = {.id = EFS_FILTER_FLETCHER32};

static int decode_random_span(struct world *w, uint64_t *seed)
{
    uint64_t size = w->view.size_bytes, offset = below(seed, 3) ? below(seed, size) : 0;
    uint64_t length = size - offset;
    if (below(seed, 3))
        length = 1 + below(seed, below(seed, 2) ? length : efs_min(length, 40));
    w->page_bytes = 1 + length / 200 + below(seed, below(seed, 2) ? 9 : length);
    w->hole_percent = below(seed, 2) * below(seed, 100);
    return decode(w, offset, length);
}

static void any_span_of_any_array_equals_the_reference(void **state)
{
    (void)state;
    for (uint64_t number = 0; number < 1500; number++) {
        struct world w;
        uint64_t seed = ~number;
        make_random_world(&w, number);
        for (int i = 0; i < 6; i++)
            if (decode_random_span(&w, &seed) != 0)
                fail_msg("seed %lu, span %lu+%lu: %s", number, w.offset, w.length, w.err.text);
        free_world(&w);
    }
}

static void assert_bands(struct efs_array array, uint64_t period_bytes, uint64_t band_bytes,
                         unsigned flags)
{
    struct efs_view_plan plan;
    assert_true(efs_array_plan_view(&array, &plan));
    assert_int_equal(plan.period_bytes, period_bytes);
    assert_int_equal(plan.band_bytes, band_bytes);
    assert_int_equal(plan.flags, flags);
}

static void bands_follow_the_chunks(void **state)
{
    (void)state;
    const uint64_t plane = 218 * 178, row = 3 * plane;
    struct efs_array a = {4, 1, 0, 1, 0, {4000, 3, 218, 178}, {100, 3, 217, 178}, {deflate_filter}};
    assert_bands(a, 4000 * row, 100 * row, EFS_VIEW_KEEP);
    a.filters[0] = checksum_filter;
    assert_bands(a, 4000 * row, 100 * row, 0);
    a.filter_count = 0; /* so a row can be read alone */
    assert_bands(a, row, row, 0);

    a = (struct efs_array){4, 1, 0, 1, 0, {4000, 3, 218, 178}, {1, 1, 50, 50}, {deflate_filter}};
    assert_bands(a, plane, 50 * 178, EFS_VIEW_KEEP);
    a.flags = EFS_ARRAY_CHANNELS_LAST;
    assert_bands(a, 4000 * row, row, EFS_VIEW_KEEP);

    a = (struct efs_array){2, 4, 0, 1, 0, {100000, 10}, {1, 5}, {deflate_filter}};
    assert_bands(a, 4000000, 52 * 40, EFS_VIEW_KEEP);
    a.shape[0] = 3;
    assert_bands(a, 120, 120, EFS_VIEW_KEEP);

    struct efs_view_plan plan;
    a.shape[0] = UINT64_C(1) << 60;
    assert_false(efs_array_plan_view(&a, &plan));
    a.shape[0] = a.chunk[0] = UINT64_C(1) << 30;
    assert_false(efs_array_plan_view(&a, &plan));
}

static void a_band_takes_one_read_and_room_for_one_decoded_chunk(void **state)
{
    (void)state;
    struct world w = {.text.array = {4, 1, 0, 1, 0, {20, 3, 58, 40}, {10, 3, 57, 40}},
                      .gap_bytes = 2000};
    w.text.array.filters[0] = deflate_filter;
    make_world(&w, 1);
    assert_int_equal(decode(&w, w.view.band_bytes, w.view.band_bytes), 0);
    assert_int_equal(w.reads, 1);
    assert_int_equal(w.read_bytes, w.chunks[2].stored_bytes + 2000 + w.chunks[3].stored_bytes);
    assert_int_equal(w.scratch_bytes, w.read_bytes + 10 * 3 * 57 * 40);
    assert_int_equal(w.expected_bytes, 0);
    free_world(&w);
}

static void a_lone_shuffled_chunk_takes_room_for_two(void **state)
{
    (void)state;
    struct world w = {.text.array = {1, 4, 0, 2, 0, {9000}, {9000}}};
    w.text.array.filters[0] = (struct efs_filter){EFS_FILTER_SHUFFLE, 1, {4}};
    w.text.array.filters[1] = deflate_filter;
    make_world(&w, 1);
    assert_int_equal(decode(&w, 0, 36000), 0);
    assert_int_equal(w.scratch_bytes, 2 * 36000);
    free_world(&w);
}

static void the_largest_chunk_is_decoded_before_the_sink_is_asked(void **state)
{
    (void)state;
    for (unsigned gap_bytes = 0; gap_bytes <= 40000; gap_bytes += 40000) {
        struct world w = {.text.array = {1, 1, 0, 1, 0, {9000}, {1000}, {deflate_filter}},
                          .gap_bytes = gap_bytes};
        make_world(&w, 3);
        struct efs_array_chunk *largest = w.chunks;
        for (size_t i = 0; i < w.chunk_count; i++)
            largest = w.chunks[i].stored_bytes > largest->stored_bytes ? &w.chunks[i] : largest;
        assert_ptr_not_equal(largest, w.chunks);
        w.container.data[largest->address + largest->stored_bytes - 1] ^= 1;
        assert_int_equal(decode(&w, 0, 9000), -EBADMSG);
        assert_int_equal(w.places, 0);
        free_world(&w);
    }
}

static void many_small_chunks_share_reads_whatever_their_order(void **state)
{
    (void)state;
    struct world w = {.text.array = {2, 16, 0, 0, 0, {4000, 100}, {4000, 1}}, .out_of_order = true};
    make_world(&w, 1);
    assert_int_equal(decode(&w, 0, w.view.size_bytes), 0);
    assert_int_equal(w.reads, 2);
    assert_in_range(w.largest_read_bytes, 3 * EFS_MIB, 4 * EFS_MIB);
    assert_int_equal(w.expected_bytes, w.view.size_bytes);
    free_world(&w);

    w = (struct world){.text.array = {1, 1, 0, 0, 0, {60000}, {3}}, .unwritten_percent = 1};
    make_world(&w, 1);
    assert_int_equal(decode(&w, 0, w.view.size_bytes), 0);
    assert_int_equal(w.reads, 3);
    free_world(&w);
}

static void only_what_the_span_needs_is_read(void **state)
{
    (void)state;
    struct world w = {.text.array = {2, 1, 0, 1, 0, {10, 1000}, {10, 100}, {checksum_filter}},
                      .gap_bytes = 40000};
    make_world(&w, 1);
    assert_int_equal(decode(&w, 3950, 100), 0); /* the end of one row and the start of the next */
    assert_int_equal(w.read_bytes, 2 * 1004);
    w.hole_percent = 100;
    assert_int_equal(decode(&w, 0, 10000), 0);
    assert_int_equal(w.reads, 1);
    free_world(&w);

    w = (struct world){.text.array = {2, 1, 0, 0, 0, {10, 1000}, {10, 1000}}};
    make_world(&w, 1);
    assert_int_equal(decode(&w, 3950, 100), 0);
    assert_int_equal(w.read_bytes, 100);
    free_world(&w);
}

static void a_contiguous_image_may_be_large(void **state)
{
    (void)state;
    const unsigned flags = EFS_ARRAY_CONTIGUOUS | EFS_ARRAY_CHANNELS_LAST;
    struct world w = {.text.array = {4, 1, flags, 0, 0, {1, 3, 1100, 1000}}, .gap_bytes = 7};
    make_world(&w, 1);
    assert_int_equal(decode(&w, 0, w.view.size_bytes), 0);
    assert_int_equal(decode(&w, 3140000, 20000), 0);
    assert_in_range(w.read_bytes, 20000, 20006);
    free_world(&w);
}

static void assert_damaged(struct world *w, const char *cause)
{
    assert_int_equal(decode(w, 0, w->view.size_bytes), -EBADMSG);
    assert_contains(w->err.text, "dataset /a/b: ");
    assert_contains(w->err.text, cause);
}

static void damage_is_named_and_leaves_other_chunks_readable(void **state)
{
    (void)state;
    struct world w = {.text.array = {2, 2, 0, 1, 0, {20, 60}, {10, 30}, {deflate_filter}}};
    make_world(&w, 1);
    struct efs_array_chunk *last = &w.chunks[3], sound = *last;
    w.container.data[w.container.length - 1] ^= 1;
    assert_damaged(&w, "the chunk at (10, 30) is damaged: its deflate stream is invalid");
    assert_int_equal(decode(&w, 0, 1200), 0);
    w.container.data[w.container.length - 1] ^= 1;

    w.reader.size_bytes--;
    assert_damaged(&w, "(10, 30) is damaged: it reaches past the end of the file");
    w.reader.size_bytes++;
    last->address = UINT64_MAX - 5;
    assert_damaged(&w, "past the end of the file");
    *last = sound;
    last->stored_bytes = 0;
    assert_damaged(&w, "deflate stream");
    last->stored_bytes = UINT32_MAX;
    assert_damaged(&w, "stored in 4294967295 bytes, but holds 600");
    *last = sound;
    last->filter_mask = 1;
    assert_damaged(&w, "but holds 600");
    *last = sound;
    last->number = 1;
    assert_damaged(&w, "chunk index is damaged");
    *last = sound;

    w.text.array.chunk[1] = 31;
    assert_damaged(&w, "decodes to 600 bytes instead of 620");
    w.text.array.chunk[0] = 9;
    assert_damaged(&w, "decodes to more bytes than it should");
    w.text.array.chunk[0] = 0;
    assert_damaged(&w, "description is damaged");
    w.text.array.chunk[0] = 10;
    w.text.array.chunk[1] = 30;

    w.read_error = -ETIMEDOUT;
    assert_int_equal(decode(&w, 0, 2400), -ETIMEDOUT);
    assert_string_equal(w.err.text, "the origin is down");
    free_world(&w);
}

static void mutate(void *bytes, size_t length, uint64_t *seed)
{
    for (uint64_t count = 1 + below(seed, 3); length > 0 && count > 0; count--)
        ((uint8_t *)bytes)[below(seed, length)] ^= 1 << below(seed, 8);
}

static void mutate_description(struct efs_array *a, uint64_t *seed)
{
    uint64_t kind = below(seed, 4), d = below(seed, a->rank);
    if (kind == 0)
        mutate(a, offsetof(struct efs_array, shape), seed);
    else if (kind == 1)
        mutate(&a->shape[d], sizeof a->shape[d], seed);
    else if (kind == 2)
        mutate(&a->chunk[d], below(seed, 2) ? 1 : sizeof a->chunk[d], seed);
    else
        mutate(a->filters, a->filter_count * sizeof *a->filters, seed);
}

/* The reader and the sink check their arguments, and the sanitizers the rest. */
static void no_mutation_leads_out_of_bounds(void **state)
{
    (void)state;
    unsigned refused = 0;
    for (uint64_t number = 0; number < 1500; number++) {
        struct world w;
        uint64_t seed = ~number;
        make_random_world(&w, 1000000 + number);
        for (int i = 0; i < 4; i++) {
            if (number % 3 == 0)
                mutate(w.container.data, w.container.length, &seed);
            else if (number % 3 == 1)
                mutate(w.chunks, w.chunk_count * sizeof *w.chunks, &seed);
            else if (i == 0)
                mutate_description(&w.text.array, &seed);
            int rc = decode_random_span(&w, &seed);
            if (rc < 0 && rc != -EBADMSG && rc != -ENOTSUP && rc != -E2BIG)
                fail_msg("seed %lu: %s", number, w.err.text);
            refused += rc < 0;
        }
        free_world(&w);
    }
    assert_true(refused > 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_span_of_any_array_equals_the_reference),
        cmocka_unit_test(bands_follow_the_chunks),
        cmocka_unit_test(a_band_takes_one_read_and_room_for_one_decoded_chunk),
        cmocka_unit_test(a_lone_shuffled_chunk_takes_room_for_two),
        cmocka_unit_test(the_largest_chunk_is_decoded_before_the_sink_is_asked),
        cmocka_unit_test(many_small_chunks_share_reads_whatever_their_order),
        cmocka_unit_test(only_what_the_span_needs_is_read),
        cmocka_unit_test(a_contiguous_image_may_be_large),
        cmocka_unit_test(damage_is_named_and_leaves_other_chunks_readable),
        cmocka_unit_test(no_mutation_leads_out_of_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
