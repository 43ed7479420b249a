/* A temporary working directory and a captured log for each test, and seeded random numbers. */
#ifndef EFS_TESTS_SCRATCH_H
#define EFS_TESTS_SCRATCH_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/util/clock.h"
#include "cache/util/log.h"

static struct {
    char path[256];
    char last_line[1024];
    _Atomic unsigned lines;
} scratch;

static inline void scratch_log(const char *line, void *context)
{
    (void)context;
    if (strstr(line, "messages left out"))
        return;
    snprintf(scratch.last_line, sizeof scratch.last_line, "%s", line);
    scratch.lines++;
}

static inline int remove_entry(const char *path, const struct stat *st, int type, struct FTW *at)
{
    (void)st;
    (void)type;
    (void)at;
    return remove(path);
}

static inline int remove_tree(const char *path)
{
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static inline int scratch_enter(void **state)
{
    (void)state;
    char pattern[] = "/tmp/epochfs-test-XXXXXX";
    scratch.lines = 0;
    efs_log_set_sink(scratch_log, NULL);
    return mkdtemp(pattern) && chdir(pattern) == 0 && getcwd(scratch.path, sizeof scratch.path)
               ? 0
               : -1;
}

static inline int scratch_leave(void **state)
{
    (void)state;
    return chdir("/") == 0 ? remove_tree(scratch.path) : -1;
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr((text), (part)))                                                               \
            fail_msg("\"%s\" lacks \"%s\"", (text), (part));                                       \
    } while (0)

/* For what gives no event to wait on. */
#define assert_eventually(condition)                                                               \
    do {                                                                                           \
        uint64_t give_up_us = efs_now_us() + 30 * EFS_SECOND;                                      \
        while (!(condition)) {                                                                     \
            assert_true(efs_now_us() < give_up_us);                                                \
            usleep(2000);                                                                          \
        }                                                                                          \
    } while (0)

static inline uint64_t next_random(uint64_t *state)
{
    uint64_t x = *state += UINT64_C(0x9E3779B97F4A7C15);
    x = (x ^ x >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    x = (x ^ x >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return x ^ x >> 32;
}

static inline void fill_random(void *into, size_t length, uint64_t seed)
{
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= length; at += sizeof word) {
        word = next_random(&seed);
        memcpy((char *)into + at, &word, sizeof word);
    }
    for (; at < length; at++)
        ((uint8_t *)into)[at] = (uint8_t)next_random(&seed);
}

static inline void write_file(const char *path, const void *bytes, size_t length)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    assert_true(fd >= 0);
    assert_int_equal(write(fd, bytes, length), length);
    close(fd);
}

static inline struct stat stat_of(const char *path)
{
    struct stat st = {0};
    assert_return_code(lstat(path, &st), 0);
    return st;
}

/* How many descriptors are open, or how many of them a child program would inherit. */
static inline unsigned count_descriptors(bool inheritable_only)
{
    unsigned count = 0;
    for (int fd = 0; fd < 256; fd++) {
        int flags = fcntl(fd, F_GETFD);
        count += flags >= 0 && !(inheritable_only && flags & FD_CLOEXEC);
    }
    return count;
}

#endif
