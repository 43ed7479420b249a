/* Several processes on one cache directory, some of which are killed or stopped. */
#include "tests/unit/store_fixture.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define WRITERS 4

/* Shared with the children. */
static struct {
    _Atomic uint64_t stored, warnings;
    _Atomic bool stop;
} * board;

static int enter(void **state)
{
    memset(board, 0, sizeof *board);
    return scratch_enter(state);
}

/* No store may be open: threads do not survive a fork. */
static pid_t spawn(void (*body)(uint64_t), uint64_t argument)
{
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGSEGV, SIG_DFL);
        signal(SIGBUS, SIG_DFL);
        scratch.lines = 0;
        body(argument);
        board->warnings += scratch.lines;
        _exit(0);
    }
    return pid;
}

static void assert_ends_with(pid_t pid, int expected_status)
{
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, expected_status);
}

static void fill_overlapping(uint64_t number)
{
    struct efs_store *s = open_store("a", EFS_GIB);
    for (uint64_t step = 0; step < 10; step++) {
        struct dataset d = {.first = 100 * step + 25 * number, .count = 50, .length = 20000};
        assert_int_equal(fill(s, d), d.count);
        assert_int_equal(count_held(s, d), d.count);
    }
    efs_store_close(s);
}

static void writers_of_one_source_share_one_copy(void **state)
{
    (void)state;
    pid_t pids[WRITERS];
    for (uint64_t i = 0; i < WRITERS; i++)
        pids[i] = spawn(fill_overlapping, i);
    for (uint64_t i = 0; i < WRITERS; i++)
        assert_ends_with(pids[i], 0);
    assert_int_equal(board->warnings, 0);
    struct efs_store *s = open_store("a", EFS_GIB);
    assert_int_equal(count_held(s, (struct dataset){.count = 1025, .length = 20000}), 1025);
    assert_in_range(disk_use(), 1, 1025 * 20000 * 11 / 10);
    efs_store_close(s);
}

static int lock_directory(void)
{
    int fd = open(find_ours(".").first, O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(fd, LOCK_EX), 0);
    return fd;
}

static void overfill_own_source(uint64_t number)
{
    struct efs_store *s = open_store((char[]){(char)('a' + number), 0}, 4 * EFS_MIB);
    for (uint64_t step = 0; step < 8; step++) {
        board->stored +=
            fill(s, (struct dataset){.first = 20 * step, .count = 20, .length = 39000});
        int lock = lock_directory(); /* or a file could be counted along with its successor */
        assert_in_range(disk_use(), 1, 4 * EFS_MIB * 11 / 10);
        close(lock);
    }
    efs_store_close(s);
}

static void writers_of_different_sources_share_one_budget(void **state)
{
    (void)state;
    pid_t pids[WRITERS];
    for (uint64_t i = 0; i < WRITERS; i++)
        pids[i] = spawn(overfill_own_source, i);
    for (uint64_t i = 0; i < WRITERS; i++)
        assert_ends_with(pids[i], 0);
    assert_true(board->stored * 39000 > 4 * EFS_MIB * 9 / 10);
}

/* Each version replaces the last, so freed pages are reused as fast as they can be. */
static void churn(uint64_t limit)
{
    struct efs_store *s = open_store("a", limit);
    for (struct dataset d = {.first = 1000000, .count = 600, .length = 700}; !board->stop;
         d.version++) {
        fill(s, d);
        board->stored++;
    }
    efs_store_close(s);
}

static void a_reader_never_takes_reused_pages_for_damage(void **state)
{
    (void)state;
    struct dataset steady = {.count = 300, .length = 700};
    struct efs_store *s = open_store("a", 4 * EFS_MIB);
    assert_int_equal(fill(s, steady), steady.count);
    efs_store_close(s);

    pid_t pid = spawn(churn, 4 * EFS_MIB);
    s = open_store("a", 4 * EFS_MIB);
    for (uint64_t give_up_us = efs_now_us() + 60 * EFS_SECOND; board->stored < 20;) {
        assert_true(efs_now_us() < give_up_us);
        assert_int_equal(count_held(s, steady), steady.count);
        count_held(s, (struct dataset){1000000, 600, board->stored, 700});
    }
    board->stop = true;
    assert_ends_with(pid, 0);
    assert_int_equal(scratch.lines + board->warnings, 0);
    efs_store_close(s);
}

static void fill_for_ever(uint64_t length)
{
    struct efs_store *s = open_store("a", EFS_GIB);
    for (;;) {
        struct dataset d = {.first = board->stored, .count = 900, .length = length};
        assert_int_equal(fill(s, d), d.count);
        board->stored += d.count;
    }
}

static void a_kill_at_any_moment_keeps_what_was_committed(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (int round = 0; round < 12; round++) {
        uint64_t before = board->stored;
        pid_t pid = spawn(fill_for_ever, 5000);
        if (round % 3 != 0)
            assert_eventually(board->stored > before);
        usleep(next_random(&seed) % 15000); /* the moment is the input */
        kill(pid, SIGKILL);
        assert_ends_with(pid, SIGKILL);

        struct efs_store *s = open_store("a", EFS_GIB);
        assert_true(count_held(s, (struct dataset){.count = board->stored, .length = 5000}) ==
                    board->stored);
        count_held(s, (struct dataset){.first = board->stored, .count = 900, .length = 5000});
        efs_store_close(s);
    }
}

static void a_process_stopped_with_the_lock_holds_up_no_read(void **state)
{
    (void)state;
    struct sample old = {.object = 1, .length = 100}, new = {.object = 2, .length = 100};
    struct efs_store *s = open_store("a", EFS_GIB);
    assert_true(put(s, old));
    int fd = lock_directory();
    assert_false(put(s, new));
    assert_true(has(s, old));
    assert_int_equal(scratch.lines, 1);
    assert_contains(scratch.last_line, "locked");
    close(fd);
    assert_eventually(put(s, new));
    efs_store_close(s);
}

int main(void)
{
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const struct CMUnitTest tests[] = {
#define sharing_test(test) cmocka_unit_test_setup_teardown(test, enter, scratch_leave)
        sharing_test(writers_of_one_source_share_one_copy),
        sharing_test(writers_of_different_sources_share_one_budget),
        sharing_test(a_reader_never_takes_reused_pages_for_damage),
        sharing_test(a_kill_at_any_moment_keeps_what_was_committed),
        sharing_test(a_process_stopped_with_the_lock_holds_up_no_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
