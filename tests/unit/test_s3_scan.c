/* Listing by key ranges, against a model of a bucket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "cache/source/s3/scan.h"

#define MAX_KEYS 20000
#define MAX_PAGE 100
#define MAX_RANGES (2 * EFS_SCAN_MAX_RANGES + EFS_SCAN_MAX_CUTS)

enum manner {
    FAITHFUL,
    IGNORES_START,
    FOLDS_CASE,
    SHUFFLES,
    MANNER_COUNT,
};

static struct {
    char keys[MAX_KEYS][24];
    size_t count, page_size;
    enum manner manner;
    unsigned rounds, requests;
} bucket;

static int compare(const void *a, const void *b)
{
    return (bucket.manner == FOLDS_CASE ? strcasecmp(a, b) : 0) ?: strcmp(a, b);
}

static void make_key(char *key, unsigned style, size_t number, unsigned *seed)
{
    static const char *const pieces[] = {"0", "1", "9", "a", "B", "c", "Z", "-", "~", "\xC3\xA9"};
    key = stpcpy(key, "p/");
    if (style == 0)
        key += sprintf(key, "img_%07zu.jpg", number);
    else if (style == 1)
        key += sprintf(key, "%08x", (unsigned)rand_r(seed) * 2654435761U);
    else if (style == 2)
        key += sprintf(key, "%zu.png", number);
    else
        for (int i = rand_r(seed) % 8; i >= 0; i--)
            key = stpcpy(key, pieces[rand_r(seed) % (style == 3 ? 10 : 4)]);
    if (style > 2 && rand_r(seed) % 5 == 0)
        stpcpy(key, "/");
}

static void fill(unsigned style, size_t count, unsigned *seed)
{
    for (size_t i = 0; i < count; i++)
        make_key(bucket.keys[i], style, i, seed);
    qsort(bucket.keys, count, sizeof bucket.keys[0], compare);
    bucket.count = bucket.rounds = bucket.requests = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || strcmp(bucket.keys[i], bucket.keys[bucket.count - 1]) != 0)
            memmove(bucket.keys[bucket.count++], bucket.keys[i], sizeof bucket.keys[0]);
}

/* The page's items stay valid until the next call. */
static struct efs_s3_page serve(const struct efs_scan_range *range, unsigned *seed)
{
    static struct efs_s3_item items[MAX_PAGE];
    static char token[24];
    size_t at = range->resume.length ? strtoul(range->resume.data, NULL, 10) : 0;
    if (!range->resume.length && range->after && bucket.manner != IGNORES_START)
        while (at < bucket.count && compare(bucket.keys[at], range->after) <= 0)
            at++;
    struct efs_s3_page page = {.items = items};
    size_t size = seed && rand_r(seed) % 8 == 0 ? (size_t)rand_r(seed) % 2 : bucket.page_size;
    for (; page.count < size && at < bucket.count; at++) {
        /* Every page is sorted by itself, which is the hardest disorder to notice. */
        size_t half = (bucket.count + 1) / 2, mixed = at < half ? 2 * at : 2 * (at - half) + 1;
        const char *key = bucket.keys[bucket.manner == SHUFFLES ? mixed : at];
        items[page.count++] = (struct efs_s3_item){.key = {key, strlen(key)},
                                                   .is_prefix = key[strlen(key) - 1] == '/'};
    }
    page.is_truncated = at < bucket.count;
    page.resume.data = token;
    page.resume.length = (size_t)snprintf(token, sizeof token, "%zu-%u", at, ++bucket.requests);
    return page;
}

/* Asks for a page of every open range in each round. Returns whether the listing is proven. */
static bool list(struct efs_listing *listing, bool may_split, unsigned *seed)
{
    struct efs_scan scan = {.listing = listing, .prefix = {"p/", 2}, .may_split = may_split};
    struct efs_scan_range ranges[MAX_RANGES] = {0};
    for (size_t count = 1; count; bucket.rounds++) {
        for (size_t i = count; i-- > 0;) {
            struct efs_s3_page page = serve(&ranges[i], seed);
            size_t added;
            assert_int_equal(
                efs_scan_take_page(&scan, &ranges[i], &page, &ranges[count], &added, NULL), 0);
            count += added;
            assert_in_range(count, 1, EFS_SCAN_MAX_RANGES);
            if (ranges[i].is_complete || scan.is_doubtful) {
                efs_scan_range_free(&ranges[i]);
                ranges[i] = ranges[--count];
            }
        }
    }
    return efs_scan_is_proven(&scan);
}

static void expect_everything(struct efs_listing *listing)
{
    struct efs_listing truth = {.directory = ""};
    for (size_t i = 0; i < bucket.count; i++) {
        const char *name = bucket.keys[i] + 2;
        efs_listing_add(&truth, name, strcspn(name, "/"), strchr(name, '/'), NULL, NULL);
    }
    efs_listing_settle(&truth);
    efs_listing_settle(listing);
    assert_int_equal(listing->count, truth.count);
    for (size_t i = 0; i < truth.count; i++) {
        assert_string_equal(efs_listing_name(listing, i), efs_listing_name(&truth, i));
        assert_int_equal(listing->entries[i].is_directory, truth.entries[i].is_directory);
    }
    efs_listing_free(&truth);
    efs_listing_free(listing);
}

static void any_keys_on_any_server_are_listed_whole(void **state)
{
    (void)state;
    unsigned restarts[MANNER_COUNT] = {0};
    for (unsigned round = 0; round < 800; round++) {
        unsigned seed = round;
        bucket.manner = round % MANNER_COUNT;
        bucket.page_size = 1 + rand_r(&seed) % 40;
        fill(round % 5, rand_r(&seed) % 1000, &seed);
        struct efs_listing listing = {.directory = ""};
        if (!list(&listing, true, &seed)) {
            restarts[bucket.manner]++;
            efs_listing_free(&listing);
            assert_true(list(&listing, false, &seed));
        }
        expect_everything(&listing);
    }
    assert_int_equal(restarts[FAITHFUL], 0);
    assert_true(restarts[IGNORES_START] && restarts[FOLDS_CASE] && restarts[SHUFFLES]);
}

static void common_names_take_few_round_trips(void **state)
{
    (void)state;
    for (unsigned style = 0; style < 3; style++) {
        bucket.manner = FAITHFUL;
        bucket.page_size = MAX_PAGE;
        fill(style, MAX_KEYS, &(unsigned){1});
        struct efs_listing listing = {.directory = ""};
        assert_true(list(&listing, true, NULL));
        expect_everything(&listing);
        assert_in_range(bucket.rounds, 1, MAX_KEYS / MAX_PAGE / 5);
        assert_in_range(bucket.requests, 1, 2 * MAX_KEYS / MAX_PAGE);
    }
}

static void missing_and_circling_tokens_are_errors(void **state)
{
    (void)state;
    for (unsigned period = 0; period < 6; period++) {
        struct efs_listing listing = {.directory = ""};
        struct efs_scan scan = {.listing = &listing, .prefix = {"", 0}};
        struct efs_scan_range range = {0};
        int rc = 0;
        for (unsigned i = 0; i < 20 && rc == 0; i++) {
            char token = (char)('a' + (period ? i % period : 0));
            struct efs_s3_page page = {.is_truncated = true,
                                       .resume = {.data = &token, .length = period > 0}};
            rc = efs_scan_take_page(&scan, &range, &page, NULL, &(size_t){0}, NULL);
        }
        assert_int_equal(rc, -EIO);
        efs_scan_range_free(&range);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_keys_on_any_server_are_listed_whole),
        cmocka_unit_test(common_names_take_few_round_trips),
        cmocka_unit_test(missing_and_circling_tokens_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
