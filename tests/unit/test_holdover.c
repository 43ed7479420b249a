/* Decoded chunks that wait on disk. */
#include "tests/unit/scratch.h"

#include "cache/fetch/holdover.h"

static void do_nothing(struct efs_monitor *monitor)
{
    (void)monitor;
}

static void only_the_entry_that_a_chunk_waits_for_uses_it_up(void **state)
{
    static uint8_t written[EFS_FINE_CHUNK_BYTES], read[EFS_FINE_CHUNK_BYTES];
    struct efs_holdover holdover = {.room_bytes = EFS_MIB};
    struct efs_monitor monitor;
    struct efs_node view = {0};
    char directory[PATH_MAX];
    (void)state;
    efs_monitor_init(&monitor, do_nothing);
    assert_non_null(getcwd(directory, sizeof directory));
    efs_holdover_open(&holdover, &monitor,
                      (struct efs_store_usage){.directory = directory, .limit_bytes = 8 * EFS_MIB});
    fill_random(written, sizeof written, 1);
    struct efs_chunk chunk = {
        .entry = {.owner = &view, .number = 3}, .bytes = written, .length = sizeof written};
    struct efs_held *held = efs_holdover_take(&holdover);
    assert_non_null(held);
    held->due = (struct efs_due){.plan = 7, .entry = 50};
    efs_holdover_write(&holdover, held, &chunk);
    efs_holdover_publish(&holdover, held, &chunk);

    /* The kernel's read-ahead, a neighbouring row, another plan, and at last the row itself. */
    const struct efs_due askers[] = {{0, 0}, {7, 20}, {8, 90}, {7, 50}};
    chunk.bytes = read;
    for (size_t i = 0; i < EFS_COUNT(askers); i++) {
        memset(read, 0, sizeof read);
        chunk.asked_for = askers[i];
        assert_true(efs_holdover_read(&holdover, &monitor, &chunk));
        assert_memory_equal(read, written, sizeof read);
    }
    assert_false(efs_holdover_read(&holdover, &monitor, &chunk));
    efs_holdover_close(&holdover);
    efs_monitor_destroy(&monitor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test_setup_teardown(
        only_the_entry_that_a_chunk_waits_for_uses_it_up, scratch_enter, scratch_leave)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
