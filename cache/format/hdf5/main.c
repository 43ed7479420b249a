/* epochfs-hdf5: runs libhdf5 for the daemon, which starts it.
 *
 * It sets the library up once and then forks for each job, ahead of the request. So a job starts at
 * once, frees nothing, and leaves no trace for the next, whatever its file did to the library. */
#include <dirent.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cache/format/format.h"
#include "cache/format/hdf5/chunks.h"
#include "cache/format/hdf5/confine.h"
#include "cache/format/hdf5/daemon.h"
#include "cache/format/hdf5/driver.h"
#include "cache/format/hdf5/fallback.h"
#include "cache/format/hdf5/plugins.h"
#include "cache/format/hdf5/tree.h"
#include "cache/format/hdf5/twin.h"

#define USUAL_HEAP_BYTES (640 * EFS_KIB)

static int build_part(struct efs_h5_job *job, const char *part, struct efs_error *err)
{
    if (strcmp(part, EFS_PART_TWIN) == 0)
        return efs_h5_build_twin(job, err);
    int rc = efs_h5_build_chunk_table(job, part, err);
    if (rc == 1)
        rc = efs_h5_build_tree(job, part, err);
    if (rc == 1)
        return efs_fail(err, -EBADMSG, "its index names the unknown part %s; clear the cache",
                        part);
    return rc;
}

static int give_index(struct efs_h5_job *job, const struct efs_wire_request *request,
                      const char *part, struct efs_error *err)
{
    job->builder = efs_builder_new(request->limit_bytes, job->levels_above);
    if (!job->builder)
        return efs_fail_memory(err);
    int rc = build_part(job, part, err);
    /* A failure without a text is the builder's, which it explains. */
    if (rc < 0 && err->code != 0)
        return rc;
    void *bytes;
    size_t length;
    int finished = efs_builder_finish(job->builder, &bytes, &length, err);
    if (finished < 0)
        return finished;
    if (rc < 0)
        efs_error_set(err, rc, "it cannot be indexed: %s; check it with h5dump", strerror(-rc));
    else
        efs_h5_give_result(bytes, length);
    free(bytes);
    return rc;
}

static int give_span(struct efs_h5_job *job, const struct efs_wire_request *request,
                     const void *view, struct efs_error *err)
{
    const uint8_t *bytes;
    int rc = efs_h5_decode(job, view, request->offset, request->length, &bytes, err);
    if (rc == 0)
        efs_h5_give_result(bytes, request->length);
    return rc;
}

/* libhdf5 clears half a MiB for each file that it opens. Faulting that in page by page would be a
 * fair part of a small job. */
static void prepare_heap(void)
{
#ifdef MADV_POPULATE_WRITE
    void *heap;
    mallopt(M_MMAP_THRESHOLD, 2 * USUAL_HEAP_BYTES);
    mallopt(M_TRIM_THRESHOLD, 4 * USUAL_HEAP_BYTES);
    if (posix_memalign(&heap, getpagesize(), USUAL_HEAP_BYTES) == 0) {
        madvise(heap, USUAL_HEAP_BYTES, MADV_POPULATE_WRITE);
        free(heap);
    }
#endif
}

static void do_job(void)
{
    prepare_heap();
    struct efs_wire_request request;
    struct efs_h5_job job = {0};
    struct efs_error err = {0};
    const char *text;
    efs_h5_await_request(&request, &text, &job.reader);
    efs_h5_confine(&request);
    job.levels_above = request.levels_above;
    int rc = efs_h5_open_container(&job, &err);
    if (rc == 0)
        rc = request.decode ? give_span(&job, &request, text, &err)
                            : give_index(&job, &request, text, &err);
    if (rc < 0)
        efs_h5_give_failure(&err);
}

/* Returns what to exit with, or 0 to go on. After a job that did not end well, the socket may hold
 * half a message. */
static int supervise(pid_t job, int child_signals)
{
    struct pollfd events[] = {{.fd = child_signals, .events = POLLIN},
                              {.fd = EFS_WIRE_DESCRIPTOR, .events = POLLRDHUP}};
    int status = 0;
    while (waitpid(job, &status, WNOHANG) == 0) {
        struct signalfd_siginfo signal;
        if (poll(events, EFS_COUNT(events), -1) < 0)
            continue;
        if (events[1].revents || read(child_signals, &signal, sizeof signal) < 0) {
            kill(job, SIGKILL);
            waitpid(job, NULL, 0);
            return EXIT_FAILURE;
        }
    }
    return WIFSIGNALED(status) ? EFS_WIRE_EXIT_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}

static int serve(void)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, NULL);
    int child_signals = signalfd(-1, &child, 0), status = child_signals < 0 ? EXIT_FAILURE : 0;
    for (pid_t self = getpid(); status == 0;) {
        pid_t job = fork();
        if (job == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (getppid() == self)
                do_job();
            _exit(EXIT_SUCCESS);
        }
        status = job < 0 ? EXIT_FAILURE : supervise(job, child_signals);
    }
    return status;
}

static void close_inherited(void)
{
    DIR *all = opendir("/proc/self/fd");
    if (!all)
        return;
    for (const struct dirent *entry; (entry = readdir(all));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor > EFS_WIRE_DESCRIPTOR && descriptor != dirfd(all))
            close(descriptor);
    }
    closedir(all);
}

int main(void)
{
    struct stat wire;
    if (fstat(EFS_WIRE_DESCRIPTOR, &wire) != 0 || !S_ISSOCK(wire.st_mode)) {
        fputs("epochfs-hdf5 is started by epochfs; see `epochfs mount --help`\n", stderr);
        return 2;
    }
    close_inherited();
    /* The thread that started this may be a background one, but a reader waits for every job. */
    if (sched_getscheduler(0) == SCHED_BATCH)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!efs_h5_set_up_library())
        return EXIT_FAILURE;
    efs_h5_register_filters();
    /* Not exit(): tidying up the library, and a sanitizer's search for leaks, only take time. */
    _exit(serve());
}
