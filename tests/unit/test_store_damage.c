/* Damage of every kind costs a refetch and one warning. EFS_TEST_SEEDS=N tries more of it. */
#include "tests/unit/store_fixture.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "cache/store/guard.h"

#define PAGE ((size_t)getpagesize())
#define LIMIT (64 * EFS_MIB)

static const struct dataset small = {.count = 400, .length = 300};
static const struct dataset large = {.first = 1000, .count = 12, .length = 39000};

static struct efs_store *open_filled(void)
{
    struct efs_store *s = open_store("a", LIMIT);
    assert_int_equal(fill(s, small) + fill(s, large), small.count + large.count);
    return s;
}

/* Reads and refetches as a mount does, and returns how many chunks were missing. */
static size_t read_through(struct efs_store *s, uint64_t version)
{
    static struct sample missing[412];
    size_t count = 0;
    for (uint64_t i = 0; i < small.count + large.count; i++) {
        struct sample c = i < small.count ? sample_of(small, i) : sample_of(large, i - small.count);
        c.version = i % 3 == 0 ? version : 0;
        struct efs_chunk_key key = key_of(c);
        if (!efs_store_knows(s, &key.object) || !has(s, c))
            missing[count++] = c;
    }
    put_all(s, missing, count);
    return count;
}

static bool heals(struct efs_store *s, uint64_t version)
{
    for (int pass = 0; pass < 5; pass++)
        if (read_through(s, version) == 0)
            return true;
    return false;
}

static void overwrite(const char *path, uint64_t offset, const void *bytes, size_t length)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, bytes, length, (off_t)offset), length);
    close(fd);
}

struct image {
    uint8_t bytes[4 * EFS_MIB];
    size_t length;
    char path[PATH_MAX];
};

static const struct image *take_image(void)
{
    static struct image image;
    snprintf(image.path, sizeof image.path, "%s", find_ours("*.mdb").first);
    int fd = open(image.path, O_RDONLY | O_CLOEXEC);
    image.length = read(fd, image.bytes, sizeof image.bytes);
    close(fd);
    assert_in_range(image.length, 1, sizeof image.bytes - 1);
    return &image;
}

static void a_key_out_of_order_cannot_hide_its_neighbour_for_good(void **state)
{
    (void)state;
    efs_store_close(open_filled());
    const struct image *image = take_image();
    for (size_t at = 2 * PAGE; at < image->length; at += PAGE) {
        uint16_t header[8], last_node;
        size_t number;
        memcpy(header, image->bytes + at, sizeof header);
        memcpy(&number, header, sizeof number);
        if (number != at / PAGE || header[5] != 2) /* not a leaf */
            continue;
        memcpy(&last_node, image->bytes + at + header[6] - 2, sizeof last_node);
        if (image->bytes[at + last_node + 8] == 'C')
            overwrite(image->path, at + last_node + 9, "\xFF\xFF", 2);
    }
    struct efs_store *s = open_store("a", LIMIT);
    assert_true(count_held(s, small) < small.count);
    assert_true(heals(s, 0));
    efs_store_close(s);
}

static void a_flipped_byte_costs_its_chunk_alone(void **state)
{
    (void)state;
    efs_store_close(open_filled());
    const struct image *image = take_image();
    char *bytes = bytes_of(sample_of(large, 5));
    const uint8_t *at = memmem(image->bytes, image->length, bytes + 20000, 16);
    assert_non_null(at);
    overwrite(image->path, at - image->bytes, &(char){(char)(bytes[20000] ^ 1)}, 1);
    free(bytes);

    struct efs_store *s = open_store("a", LIMIT);
    assert_int_equal(read_through(s, 0), 1);
    assert_int_equal(read_through(s, 0), 0);
    assert_int_equal(scratch.lines, 1);
    efs_store_close(s);
}

/* Random offsets would nearly all fall in chunks, so this aims at LMDB's own structures. */
static void damage_a_page(const struct image *image, uint64_t *seed)
{
    size_t number, stored_number, pages = image->length / PAGE;
    do {
        number = next_random(seed) % (next_random(seed) % 10 == 0 ? 2 : pages);
        memcpy(&stored_number, image->bytes + number * PAGE, sizeof stored_number);
    } while (stored_number != number ||
             (image->bytes[number * PAGE + sizeof number + 2] == 4 && next_random(seed) % 6 != 0));
    const size_t offsets[] = {next_random(seed) % 16, next_random(seed) % 160,
                              PAGE - 1 - next_random(seed) % 160, next_random(seed) % PAGE};
    size_t at = number * PAGE + offsets[next_random(seed) % EFS_COUNT(offsets)];
    uint8_t noise[64];
    fill_random(noise, sizeof noise, next_random(seed));
    switch (next_random(seed) % 8) {
    case 0:
        overwrite(image->path, at, noise, sizeof noise);
        break;
    case 1: /* a write that went to the wrong place */
        overwrite(image->path, number * PAGE, image->bytes + next_random(seed) % pages * PAGE,
                  PAGE);
        break;
    case 2:
    case 3:
        overwrite(image->path, at, noise, 1);
        break;
    default:
        overwrite(image->path, at, &(uint8_t){image->bytes[at] ^ 1 << noise[0] % 8}, 1);
    }
}

static void seeded_damage_to_the_tree_heals(void **state)
{
    (void)state;
    const char *seeds = getenv("EFS_TEST_SEEDS");
    struct efs_store *s = open_filled();
    read_through(s, 1); /* so that there are free pages and dead bytes too */
    efs_store_close(s);
    const struct image *image = take_image();
    for (uint64_t i = 0; i < (seeds ? strtoull(seeds, NULL, 10) : 80); i++) {
        uint64_t seed = i;
        bool while_open = i % 2, write_first = i / 2 % 2;
        unlink(image->path);
        write_file(image->path, image->bytes, image->length);
        scratch.lines = 0;
        s = while_open ? open_store("a", LIMIT) : NULL;
        for (uint64_t count = 1 + i / 4 % 4; count > 0; count--)
            damage_a_page(image, &seed);
        s = while_open ? s : open_store("a", LIMIT);
        if (write_first)
            fill(s, (struct dataset){.count = small.count, .version = 9, .length = 200});
        bool healed = heals(s, 2);
        efs_store_close(s);
        if (!healed || scratch.lines > 1)
            fail_msg("seed %llu: %s", (unsigned long long)i,
                     healed ? scratch.last_line : "no cure");
    }
}

enum mishap {
    EMPTIED,
    ONE_PAGE_LEFT,
    HALVED,
    ZEROED,
    FILE_DELETED,
    ALL_DELETED,
    MISHAPS
};

static void suffer(enum mishap mishap)
{
    const struct image *image = take_image();
    size_t lengths[] = {[EMPTIED] = 0, [ONE_PAGE_LEFT] = PAGE, [HALVED] = image->length / 2};
    if (mishap <= HALVED)
        assert_int_equal(truncate(image->path, (off_t)lengths[mishap]), 0);
    else if (mishap == ZEROED)
        assert_int_equal(truncate(image->path, 0) | truncate(image->path, (off_t)image->length), 0);
    else
        assert_int_equal(remove_tree(mishap == FILE_DELETED ? image->path : "cache"), 0);
}

static void truncation_and_deletion_heal(void **state)
{
    (void)state;
    for (int i = 0; i < 3 * MISHAPS; i++) {
        bool while_open = i / MISHAPS > 0, write_first = i / MISHAPS > 1;
        struct efs_store *s = open_filled();
        if (!while_open)
            efs_store_close(s);
        scratch.lines = 0;
        suffer(i % MISHAPS);
        s = while_open ? s : open_store("a", LIMIT);
        if (write_first)
            assert_true(put(s, (struct sample){.object = 5000, .length = 100}));
        assert_true(heals(s, 1));
        efs_store_close(s);
        assert_int_equal(scratch.lines, while_open || i % MISHAPS < FILE_DELETED);

        s = open_store("a", LIMIT);
        assert_int_equal(read_through(s, 1), 0);
        efs_store_close(s);
        assert_int_equal(remove_tree("cache"), 0);
    }
}

static void two_users_of_a_damaged_file_meet_in_the_new_one(void **state)
{
    (void)state;
    struct efs_store *first = open_filled(), *second = open_store("a", LIMIT);
    suffer(HALVED);
    assert_true(heals(first, 0));
    assert_eventually(count_held(second, large) == large.count);
    assert_int_equal(read_through(first, 0), 0);
    efs_store_close(first);
    efs_store_close(second);
}

static void a_damaged_limit_is_restored(void **state)
{
    (void)state;
    struct efs_store *s = open_filled();
    overwrite(find_ours("limit").first, 3, "", 1);
    assert_true(put(s, (struct sample){.object = 5000, .length = 100}));
    assert_int_equal(unlink(find_ours("limit").first), 0);
    assert_true(put(s, (struct sample){.object = 5001, .length = 100}));
    assert_int_equal(efs_store_usage(s).limit_bytes, LIMIT);
    assert_int_equal(find_ours("limit").count, 1);
    assert_int_equal(read_through(s, 0), 0);
    efs_store_close(s);
}

static void what_an_earlier_boot_left_unsynced_is_discarded(void **state)
{
    (void)state;
    struct efs_store *s = open_filled();
    struct matches mark = find_ours("*.unsynced-*");
    assert_int_equal(mark.count, 1);
    efs_store_close(s);
    assert_int_equal(find_ours("*.unsynced-*").count, 0);

    mark.first[strlen(mark.first) - 1] = 'x';
    write_file(mark.first, "", 0);
    s = open_store("a", LIMIT);
    assert_int_equal(count_held(s, large), 0);
    assert_int_equal(find_ours("*.unsynced-*").count, 0);
    assert_true(heals(s, 0));
    assert_int_equal(scratch.lines, 1);
    efs_store_close(s);
}

/* A limit on file size fails a commit halfway, as a quota does. */
static void a_failed_commit_loses_only_itself(void **state)
{
    (void)state;
    struct rlimit before;
    struct dataset more = {.first = 5000, .count = 50, .length = 39000};
    struct efs_store *s = open_filled();
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){take_image()->length + 100000, before.rlim_max});
    size_t stored = fill(s, more);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_in_range(stored, 0, 10);
    assert_int_equal(count_held(s, more), stored);
    assert_int_equal(read_through(s, 0), 0);
    assert_eventually(fill(s, more) == more.count);
    assert_int_equal(scratch.lines, 1);
    assert_contains(scratch.last_line, "disk");
    efs_store_close(s);
}

static int touch(void *address)
{
    return *(volatile char *)address;
}

static void exit_with_42(int number)
{
    (void)number;
    _exit(42);
}

static int status_of_a_stray_fault(void (*handler)(int), void *forbidden)
{
    int status = 0;
    pid_t pid = fork();
    if (pid == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGSEGV, handler);
        efs_guard_install();
        efs_guard_install();
        if (efs_guard(touch, forbidden) == EFS_GUARD_TRIPPED)
            touch(forbidden);
        _exit(1);
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

static void faults_outside_the_guard_go_where_they_went_before(void **state)
{
    (void)state;
    void *forbidden = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    efs_guard_install();
    assert_int_equal(efs_guard(touch, forbidden), EFS_GUARD_TRIPPED);
    assert_int_equal(WEXITSTATUS(status_of_a_stray_fault(exit_with_42, forbidden)), 42);
    assert_int_equal(WTERMSIG(status_of_a_stray_fault(SIG_DFL, forbidden)), SIGSEGV);
    munmap(forbidden, PAGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(faults_outside_the_guard_go_where_they_went_before),
        scratch_test(a_flipped_byte_costs_its_chunk_alone),
        scratch_test(a_key_out_of_order_cannot_hide_its_neighbour_for_good),
        scratch_test(truncation_and_deletion_heal),
        scratch_test(two_users_of_a_damaged_file_meet_in_the_new_one),
        scratch_test(a_damaged_limit_is_restored),
        scratch_test(what_an_earlier_boot_left_unsynced_is_discarded),
        scratch_test(a_failed_commit_loses_only_itself),
        scratch_test(seeded_damage_to_the_tree_heals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
