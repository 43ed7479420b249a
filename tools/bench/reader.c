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
#include <time.h>
#include <unistd.h>

#include "cache/util/base.h"

#define SECOND_NS UINT64_C(1000000000)

#define USAGE                                                                                      \
    "usage: reader [-r FILES_PER_SECOND] [-d] DIRECTORY LIST\n"                                    \
    "LIST holds paths relative to DIRECTORY, one a line.\n"                                        \
    "-d drops each file from the page cache once it is read."

static struct {
    char **paths;
    size_t count;
} list;

static struct {
    uint64_t bytes, reading_ns, stalled_ns;
} totals;

/* Microseconds are too coarse for a read from the page cache. */
static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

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

/* A slot of 0 means no pacing. */
static void read_files(uint64_t slot_ns, bool drop)
{
    uint64_t slot_end_ns = now_ns();
    for (size_t i = 0; i < list.count; i++) {
        uint64_t start_ns = now_ns();
        read_file(list.paths[i], drop);
        uint64_t end_ns = now_ns();
        totals.reading_ns += end_ns - start_ns;
        if (slot_ns == 0)
            continue;
        slot_end_ns += slot_ns;
        if (end_ns > slot_end_ns) {
            totals.stalled_ns += end_ns - slot_end_ns;
            slot_end_ns = end_ns;
        }
        struct timespec until = {(time_t)(slot_end_ns / SECOND_NS),
                                 (long)(slot_end_ns % SECOND_NS)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
}

static void print_totals(uint64_t elapsed_ns)
{
    printf("{\"files\": %zu, \"bytes\": %" PRIu64 ", \"seconds\": %.6f, \"mean_us\": %.3f, "
           "\"stalled_share\": %.6f}\n",
           list.count, totals.bytes, (double)elapsed_ns / SECOND_NS,
           (double)totals.reading_ns / 1e3 / (double)list.count,
           (double)totals.stalled_ns / (double)elapsed_ns);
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

    prctl(PR_SET_TIMERSLACK, 1);

    uint64_t start_ns = now_ns();
    read_files(rate > 0 ? (uint64_t)(SECOND_NS / rate) : 0, drop);
    print_totals(now_ns() - start_ns);
    return 0;
}
