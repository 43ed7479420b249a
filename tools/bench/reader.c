/* Opens, reads and closes each file of a list, and prints what that took as one JSON object.
 *
 * With a rate, each file has a slot of 1/rate seconds. Time past the end of a slot is a stall,
 * and is never made up later: an accelerator that has waited cannot run faster afterwards. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cache/util/base.h"
#include "cache/util/clock.h"

#define USAGE                                                                                      \
    "usage: reader [-r FILES_PER_SECOND] [-d] DIRECTORY LIST\n"                                    \
    "LIST holds paths relative to DIRECTORY, one a line.\n"                                        \
    "-d drops each file from the page cache once it is read."

static struct {
    char **paths;
    size_t count;
} list;

static struct {
    uint64_t bytes, reading_us, stalled_us;
} totals;

static void load_list(const char *name)
{
    FILE *file = fopen(name, "r");
    if (!file)
        err(1, "%s", name);
    char *line = NULL;
    size_t line_bytes = 0, capacity = 0;
    while (getline(&line, &line_bytes, file) > 0) {
        line[strcspn(line, "\r\n")] = '\0';
        if (!*line)
            continue;
        if (list.count == capacity) {
            capacity = capacity * 2 + 1024;
            char **paths = reallocarray(list.paths, capacity, sizeof(*paths));
            if (!paths)
                err(1, "%s", name);
            list.paths = paths;
        }
        list.paths[list.count] = strdup(line);
        if (!list.paths[list.count++])
            err(1, "%s", name);
    }
    if (ferror(file))
        err(1, "%s", name);
    if (list.count == 0)
        errx(1, "%s names no file", name);
    free(line);
    fclose(file);
}

static void read_file(const char *path, bool drop)
{
    static char buffer[128 * EFS_KIB];
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        err(1, "%s", path);
    ssize_t n;
    while ((n = read(fd, buffer, sizeof(buffer))) > 0)
        totals.bytes += n;
    if (n < 0)
        err(1, "%s", path);
    if (drop && (errno = posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED)) != 0)
        err(1, "dropping %s from the page cache", path);
    close(fd);
}

static void read_paced(uint64_t slot_us, bool drop)
{
    prctl(PR_SET_TIMERSLACK, 1);
    uint64_t slot_end_us = efs_now_us();
    for (size_t i = 0; i < list.count; i++) {
        uint64_t start_us = efs_now_us();
        read_file(list.paths[i], drop);
        uint64_t end_us = efs_now_us();
        totals.reading_us += end_us - start_us;
        slot_end_us += slot_us;
        if (end_us > slot_end_us) {
            totals.stalled_us += end_us - slot_end_us;
            slot_end_us = end_us;
        }
        struct timespec until = efs_timespec(slot_end_us);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
}

int main(int argc, char **argv)
{
    double rate = 0;
    bool drop = false;
    for (int option; (option = getopt(argc, argv, "r:d")) != -1;) {
        char *end;
        if (option == 'd') {
            drop = true;
        } else if (option == 'r') {
            rate = strtod(optarg, &end);
            if (*end || !(rate >= 1 && rate <= 100000))
                errx(2, "the rate must be from 1 to 100000 files a second");
        } else {
            errx(2, USAGE);
        }
    }
    if (argc - optind != 2)
        errx(2, USAGE);
    load_list(argv[optind + 1]);
    if (chdir(argv[optind]) < 0)
        err(1, "%s", argv[optind]);

    uint64_t start_us = efs_now_us();
    if (rate > 0) {
        read_paced((uint64_t)(EFS_SECOND / rate), drop);
    } else {
        for (size_t i = 0; i < list.count; i++)
            read_file(list.paths[i], drop);
        totals.reading_us = efs_now_us() - start_us;
    }
    printf("{\"files\": %zu, \"bytes\": %" PRIu64 ", \"elapsed_us\": %" PRIu64
           ", \"reading_us\": %" PRIu64 ", \"stalled_us\": %" PRIu64 "}\n",
           list.count, totals.bytes, efs_now_us() - start_us, totals.reading_us, totals.stalled_us);
    return 0;
}
