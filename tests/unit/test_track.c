/* Which orders of reading are taken for a scan or a repeat. */
#include "tests/unit/scratch.h"

#include "cache/catalog/walk.h"
#include "cache/guess/track.h"

#define MAX_FILES 20000

static struct efs_node root;
static struct efs_tracks tracks;
static unsigned order[MAX_FILES];

static void add_children(struct efs_node *parent, size_t count, bool are_directories)
{
    struct efs_children *children = calloc(1, sizeof *children + count * sizeof(struct efs_node));
    assert_non_null(children);
    children->count = count;
    for (size_t i = 0; i < count; i++)
        children->nodes[i] = (struct efs_node){
            .parent = parent, .name = "sample.jpg", .is_directory = are_directories};
    parent->children = children;
}

static int clear(void **state)
{
    (void)state;
    efs_children_free(root.children);
    efs_history_free(&tracks.history);
    root = (struct efs_node){.is_directory = true};
    tracks = (struct efs_tracks){.history.capacity = 2 * MAX_FILES};
    return 0;
}

static void begin_with_files(unsigned count)
{
    clear(NULL);
    add_children(&root, count, false);
    for (unsigned i = 0; i < count; i++)
        order[i] = i;
}

static void shuffle(unsigned *items, unsigned count, uint64_t *random)
{
    for (unsigned i = count; i > 1; i--) {
        unsigned at = next_random(random) % i, item = items[at];
        items[at] = items[i - 1];
        items[i - 1] = item;
    }
}

/* How many reads it takes to find a track, or 0. Each worker has `run` files of the order. */
static unsigned reads_until_found(unsigned count, unsigned workers, unsigned run,
                                  struct efs_track *found)
{
    for (unsigned n = 0; n < count; n++) {
        unsigned round = n / (workers * run) * (workers * run), within = n - round;
        unsigned at = round + within % workers * run + within / workers;
        if (at < count && efs_tracks_note(&tracks, &root.children->nodes[order[at]], found))
            return n + 1;
    }
    return 0;
}

static void shuffles_are_no_tracks(void **state)
{
    uint64_t random = 1;
    struct efs_track found;
    (void)state;
    for (unsigned count = 150; count <= MAX_FILES; count *= 2) {
        begin_with_files(count);
        for (unsigned epoch = 0; epoch < 2 + MAX_FILES / count / 4; epoch++) {
            shuffle(order, count, &random);
            assert_int_equal(reads_until_found(count, 1, 1, &found), 0);
        }
    }
}

static void pools_that_scan_are_found_soon(void **state)
{
    uint64_t random = 2;
    struct efs_track found;
    (void)state;
    for (unsigned workers = 1; workers <= 32; workers *= 2) {
        begin_with_files(8000);
        assert_in_range(reads_until_found(8000, workers, 250, &found), 8, 16 * workers);
        assert_int_equal(found.order, EFS_TRACK_LISTING);

        begin_with_files(8000);
        for (unsigned at = 0; at < 8000; at += workers)
            shuffle(&order[at], workers, &random);
        assert_in_range(reads_until_found(8000, 1, 1, &found), 8, 16 + 4 * workers);
    }
}

static void a_repeat_is_found_though_the_workers_have_drifted(void **state)
{
    uint64_t random = 3;
    struct efs_track found;
    (void)state;
    begin_with_files(MAX_FILES);
    shuffle(order, MAX_FILES, &random);
    assert_int_equal(reads_until_found(MAX_FILES, 8, 50, &found), 0);
    assert_in_range(reads_until_found(MAX_FILES, 2, 50, &found), 16, 40);
    assert_int_equal(found.order, EFS_TRACK_HISTORY);
}

static void grow(struct efs_node *directory, int depth, uint64_t *random, unsigned *nodes)
{
    add_children(directory, next_random(random) % 5, depth > 0);
    *nodes += directory->children->count;
    for (size_t i = 0; depth > 0 && i < directory->children->count; i++) {
        if (next_random(random) % 4)
            grow(&directory->children->nodes[i], depth - 1, random, nodes);
    }
}

static void a_walk_meets_each_node_and_can_be_retraced(void **state)
{
    uint64_t random = 4;
    (void)state;
    for (int round = 0; round < 100; round++) {
        unsigned nodes = 0, met = 0;
        clear(NULL);
        grow(&root, round % 5, &random, &nodes);
        for (struct efs_node *node = &root, *next; (next = efs_walk_next(NULL, node));
             node = next) {
            assert_ptr_equal(efs_walk_back(next), node);
            met++;
        }
        assert_int_equal(met, nodes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shuffles_are_no_tracks),
        cmocka_unit_test(pools_that_scan_are_found_soon),
        cmocka_unit_test(a_repeat_is_found_though_the_workers_have_drifted),
        cmocka_unit_test(a_walk_meets_each_node_and_can_be_retraced),
    };
    return cmocka_run_group_tests(tests, NULL, clear);
}
