/* Text conversions, buffers and the hash table. */
#include "tests/unit/scratch.h"

#include "cache/util/buffer.h"
#include "cache/util/error.h"
#include "cache/util/table.h"
#include "cache/util/text.h"

static void sizes_are_read_in_powers_of_1024(void **state)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"0", 0},
                {"4096", 4096},
                {"512M", 512 * EFS_MIB},
                {"1.5G", 1536 * EFS_MIB},
                {"10GiB", 10 * EFS_GIB},
                {"32mb", 32 * EFS_MIB},
                {"2 T", 2048 * EFS_GIB}};
    static const char *const bad[] = {"",    "G",    "-1G", "1,5G", "1.G",        ".5G",
                                      "1e3", "0x10", "1GG", "nan",  "9999999999T"};
    uint64_t bytes;
    (void)state;
    for (size_t i = 0; i < EFS_COUNT(good); i++) {
        assert_true(efs_text_to_bytes(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < EFS_COUNT(bad); i++)
        assert_false(efs_text_to_bytes(bad[i], &bytes));
    assert_string_equal(efs_text_bytes(1023).text, "1023 B");
    assert_string_equal(efs_text_bytes(1536 * EFS_MIB).text, "1.5 GiB");
    assert_string_equal(efs_text_bytes(UINT64_MAX).text, "16.0 EiB");
}

static void times_are_read_with_their_unit(void **state)
{
    static const struct {
        const char *text;
        uint64_t ms;
    } good[] = {{"500ms", 500}, {"30s", 30000}, {"30", 30000}, {"0.3s", 300}, {"5m", 300000}};
    uint64_t ms;
    (void)state;
    for (size_t i = 0; i < EFS_COUNT(good); i++) {
        assert_true(efs_text_to_ms(good[i].text, &ms));
        assert_int_equal(ms, good[i].ms);
    }
    assert_false(efs_text_to_ms("5 days", &ms));
}

static void text_is_made_safe_for_a_terminal(void **state)
{
    char out[64];
    (void)state;
    efs_text_printable(out, sizeof out, "caf\xc3\xa9 \x1b[2J\n\xff\xc2\x9b\xed\xa0\x80");
    assert_string_equal(out, "caf\xc3\xa9 \\x1b[2J\\x0a\\xff\\xc2\\x9b\\xed\\xa0\\x80");
}

static void any_text_fits_and_is_stable(void **state)
{
    (void)state;
    for (uint64_t seed = 0, random = 0; seed < 3000; seed++) {
        char text[200] = "", again[128];
        size_t capacity = 32 + next_random(&random) % 90;
        char *out = malloc(capacity); /* exact, so that a sanitizer sees an overrun */
        assert_non_null(out);
        fill_random(text, next_random(&random) % (sizeof text - 1), seed);
        efs_text_printable(out, capacity, text);
        efs_text_printable(again, sizeof again, out);
        assert_string_equal(again, out);
        free(out);
    }
}

static void a_long_error_keeps_its_remedy(void **state)
{
    struct efs_error err;
    (void)state;
    assert_int_equal(efs_fail(&err, -EIO, "cannot read %03000d; try again", 7), -EIO);
    assert_contains(err.text, "cannot read 000");
    assert_contains(err.text, "0...0");
    assert_contains(err.text, "007; try again");
}

static void a_buffer_stops_at_its_limit(void **state)
{
    struct efs_buffer b = {.limit = 5};
    (void)state;
    assert_int_equal(efs_buffer_printf(&b, "%d", 1234), 0);
    assert_int_equal(efs_buffer_append(&b, "56", 2), -E2BIG);
    assert_int_equal(efs_buffer_append(&b, "5", 1), -E2BIG);
    assert_string_equal(b.data, "1234");
    efs_buffer_free(&b);
}

static void the_table_agrees_with_an_array(void **state)
{
    enum {
        ENTRIES = 3000,
        KEYS = 500
    };
    static struct efs_table_entry entries[ENTRIES];
    static bool present[ENTRIES];
    static unsigned counts[KEYS];
    struct efs_table table;
    uint64_t random = 1;
    (void)state;
    assert_int_equal(efs_table_init(&table), 0);
    for (int step = 0; step < 50000; step++) {
        size_t i = next_random(&random) % ENTRIES, key = i % KEYS;
        const void *owner = &counts[key / 10];
        if (present[i])
            efs_table_remove(&table, &entries[i]);
        else
            efs_table_add(&table, &entries[i], owner, key % 10);
        present[i] = !present[i];
        counts[key] += present[i] ? 1 : -1;
        unsigned found = 0;
        for (struct efs_table_entry *e = efs_table_find(&table, owner, key % 10); e;
             e = efs_table_find_next(e), found++)
            assert_true(present[e - entries] && (size_t)(e - entries) % KEYS == key);
        assert_int_equal(found, counts[key]);
    }
    efs_table_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_in_powers_of_1024),
        cmocka_unit_test(times_are_read_with_their_unit),
        cmocka_unit_test(text_is_made_safe_for_a_terminal),
        cmocka_unit_test(any_text_fits_and_is_stable),
        cmocka_unit_test(a_long_error_keeps_its_remedy),
        cmocka_unit_test(a_buffer_stops_at_its_limit),
        cmocka_unit_test(the_table_agrees_with_an_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
