/* The daemon's side of a job of the HDF5 program. A bad file may have made the job say anything, so
 * every number from it is checked here, and the index that it gives by efs_index_open(). */
#include "cache/format/hdf5.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cache/format/array.h"
#include "cache/format/hdf5_process.h"
#include "cache/format/hdf5_wire.h"
#include "cache/format/sink.h"
#include "cache/util/buffer.h"

#define LEAST_PROCESSES 2
#define MOST_PROCESSES 16
#define USUAL_ALLOWANCE_BYTES (16 * EFS_MIB)
#define MEMORY_PER_PROCESS (2 * USUAL_ALLOWANCE_BYTES)
/* The large allowance is --memory and this, for libhdf5's cache of metadata. */
#define LIBRARY_BYTES (96 * EFS_MIB)
#define MOST_SPIN_MS 10000
#define LEAST_SPIN_MS 500
/* A job that neither speaks nor uses up its processor time has been stopped, or is deadlocked. */
#define SILENCE_MS 60000
#define TICK_MS 200
#define PIECE_BYTES (256 * EFS_KIB)
#define REMEDY "the file is probably damaged: check it with h5dump, or copy it again"

struct efs_hdf5 {
    struct efs_processes *processes;
    uint64_t memory_bytes, spin_ms;
    pthread_mutex_t large_allowance; /* held by the one job that has it */
};

struct talk {
    struct efs_wire_request request;
    const void *text;
    struct efs_reader *reader;
    const struct efs_decoding *decoding; /* NULL when indexing */
    struct efs_error *err;

    int socket;
    bool heard;    /* the job has said something */
    bool finished; /* it has given all of its outcome */
    bool gone;     /* it has hung up */
    uint64_t done, total;
    struct efs_buffer objects; /* the reader's numbers of the job's objects from 1 */
    char *piece;               /* PIECE_BYTES */
    void *index;
    size_t index_bytes;
};

int efs_hdf5_open(const struct efs_formats_config *config, struct efs_hdf5 **out,
                  struct efs_error *err)
{
    struct efs_hdf5 *h = calloc(1, sizeof *h);
    if (!h)
        return efs_fail_memory(err);
    h->memory_bytes = config->memory_bytes;
    h->spin_ms = efs_clamp(config->timeout_ms, LEAST_SPIN_MS, MOST_SPIN_MS);
    unsigned most =
        efs_clamp(h->memory_bytes / MEMORY_PER_PROCESS, LEAST_PROCESSES, MOST_PROCESSES);
    int rc = efs_processes_open(most, &h->processes, err);
    if (rc < 0) {
        free(h);
        return rc;
    }
    pthread_mutex_init(&h->large_allowance, NULL);
    *out = h;
    return 0;
}

void efs_hdf5_cancel(struct efs_hdf5 *h)
{
    efs_processes_cancel(h->processes);
}

void efs_hdf5_close(struct efs_hdf5 *h)
{
    if (!h)
        return;
    efs_processes_close(h->processes);
    pthread_mutex_destroy(&h->large_allowance);
    free(h);
}

static int nonsense(struct talk *t)
{
    return efs_fail(t->err, -EBADMSG, "libhdf5 went astray while reading it; " REMEDY);
}

static int report_progress(struct talk *t)
{
    if (t->reader->progress(t->reader, t->done, t->total) < 0)
        return efs_fail(t->err, -ECANCELED, "the mount is ending");
    return 0;
}

static int wait_for(struct talk *t, short events)
{
    struct pollfd ready = {.fd = t->socket, .events = events};
    for (unsigned waited_ms = 0; waited_ms < SILENCE_MS; waited_ms += TICK_MS) {
        if (poll(&ready, 1, TICK_MS) > 0)
            return 0;
        if (report_progress(t) < 0)
            return -ECANCELED;
    }
    return efs_fail(t->err, -ETIMEDOUT, EFS_HDF5_PROGRAM " hung for %d s and was ended; try again",
                    SILENCE_MS / 1000);
}

/* Receives (POLLIN) or sends (POLLOUT) all of the bytes. */
static int transfer(struct talk *t, short direction, void *bytes, size_t length)
{
    for (char *at = bytes, *end = at + length; at < end;) {
        ssize_t moved = direction == POLLIN
                            ? recv(t->socket, at, end - at, MSG_DONTWAIT)
                            : send(t->socket, at, end - at, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved > 0) {
            at += moved;
        } else if (moved < 0 && (errno == EAGAIN || errno == EINTR)) {
            int rc = wait_for(t, direction);
            if (rc < 0)
                return rc;
        } else {
            t->gone = true;
            return -EPIPE;
        }
    }
    return 0;
}

/* Into `piece`. */
static int receive_text(struct talk *t, uint64_t length)
{
    if (length > EFS_WIRE_MAX_TEXT_BYTES)
        return nonsense(t);
    t->piece[length] = '\0';
    return transfer(t, POLLIN, t->piece, length);
}

static bool find_object(const struct talk *t, uint32_t theirs, unsigned *ours)
{
    if (theirs > t->objects.length / sizeof *ours)
        return false;
    *ours = theirs ? ((const unsigned *)t->objects.data)[theirs - 1] : EFS_CONTAINER_OBJECT;
    return true;
}

static int serve_read(struct talk *t, const struct efs_wire_message *m)
{
    struct efs_wire_answer answer = {0};
    unsigned object;
    if (!find_object(t, m->object, &object) || m->length > EFS_WIRE_MAX_READ_BYTES ||
        m->offset > INT64_MAX)
        return nonsense(t);
    answer.code =
        t->reader->read(t->reader, object, m->offset, m->length, t->piece + sizeof answer, t->err);
    if (answer.code < 0 && answer.code != -ERANGE)
        return answer.code;
    memcpy(t->piece, &answer, sizeof answer);
    return transfer(t, POLLOUT, t->piece, sizeof answer + (answer.code ? 0 : m->length));
}

static int serve_expect(struct talk *t, uint64_t count)
{
    struct efs_wire_message ranges[EFS_WIRE_MAX_EXPECTED] = {0};
    if (count > EFS_COUNT(ranges))
        return nonsense(t);
    int rc = transfer(t, POLLIN, ranges, count * sizeof *ranges);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        unsigned object;
        if (!find_object(t, ranges[i].object, &object) ||
            (ranges[i].offset | ranges[i].length) > INT64_MAX)
            return nonsense(t);
        t->reader->expect(t->reader, object, ranges[i].offset, ranges[i].length);
    }
    return rc;
}

/* An object keeps its number, by which libhdf5 knows a file that it has open already. */
static int number_object(struct talk *t, unsigned object, uint32_t *number)
{
    unsigned known;
    for (*number = 0; find_object(t, *number, &known); ++*number)
        if (known == object)
            return 0;
    if (efs_buffer_append(&t->objects, &object, sizeof object) == 0)
        return 0;
    return efs_fail(t->err, -E2BIG, "it refers to more than %d other files; split it",
                    EFS_WIRE_MAX_OBJECTS);
}

static int serve_open(struct talk *t, uint64_t length)
{
    struct efs_wire_answer answer = {0};
    unsigned object;
    int rc = receive_text(t, length);
    if (rc < 0)
        return rc;
    rc = t->reader->open(t->reader, t->piece, &object, &answer.size_bytes, t->err);
    if (rc == 0)
        rc = number_object(t, object, &answer.object);
    if (rc < 0 && rc != -ENOENT && rc != -EXDEV)
        return rc;
    answer.code = rc;
    return transfer(t, POLLOUT, &answer, sizeof answer);
}

static int receive_index(struct talk *t, uint64_t length)
{
    if (length == 0 || length > t->request.limit_bytes)
        return nonsense(t);
    t->index = malloc(length);
    t->index_bytes = length;
    return t->index ? transfer(t, POLLIN, t->index, length) : efs_fail_memory(t->err);
}

static int receive_span(struct talk *t, uint64_t length)
{
    if (length != t->request.length)
        return nonsense(t);
    for (uint64_t done = 0; done < length; done += PIECE_BYTES) {
        size_t piece_bytes = efs_min(length - done, PIECE_BYTES);
        int rc = transfer(t, POLLIN, t->piece, piece_bytes);
        if (rc < 0)
            return rc;
        efs_sink_write(t->decoding, t->request.offset + done, t->piece, piece_bytes);
    }
    return 0;
}

static int receive_failure(struct talk *t, const struct efs_wire_message *m)
{
    int rc = receive_text(t, m->length);
    if (rc < 0)
        return rc;
    t->finished = true;
    bool plausible = m->offset == ENOMEM || m->offset == E2BIG || m->offset == ENOTSUP;
    return efs_fail(t->err, plausible ? -(int)m->offset : -EBADMSG, "%s", t->piece);
}

static int serve(struct talk *t, const struct efs_wire_message *m)
{
    switch (m->kind) {
    case EFS_WIRE_READ:
        return serve_read(t, m);
    case EFS_WIRE_EXPECT:
        return serve_expect(t, m->length);
    case EFS_WIRE_OPEN:
        return serve_open(t, m->length);
    case EFS_WIRE_PROGRESS:
        t->done = efs_min(m->offset, m->length);
        t->total = m->length;
        return report_progress(t);
    case EFS_WIRE_RESULT: {
        int rc = t->decoding ? receive_span(t, m->length) : receive_index(t, m->length);
        t->finished = rc == 0;
        return rc;
    }
    case EFS_WIRE_FAILURE:
        return receive_failure(t, m);
    default:
        return nonsense(t);
    }
}

static int converse(struct talk *t)
{
    memcpy(t->piece, &t->request, sizeof t->request);
    memcpy(t->piece + sizeof t->request, t->text, t->request.text_bytes);
    int rc = transfer(t, POLLOUT, t->piece, sizeof t->request + t->request.text_bytes);
    while (rc == 0 && !t->finished) {
        struct efs_wire_message message = {0};
        rc = transfer(t, POLLIN, &message, sizeof message);
        if (rc == 0) {
            t->heard = true;
            rc = serve(t, &message);
        }
    }
    return rc;
}

static int explain_end(int status, struct efs_error *err)
{
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : EFS_WIRE_EXIT_SIGNAL + WTERMSIG(status);
    int signal = code - EFS_WIRE_EXIT_SIGNAL;
    if (signal == SIGPROF)
        return efs_fail(err, -EBADMSG, "libhdf5 hung while reading it, and was ended; " REMEDY);
    if (signal == SIGKILL || signal == SIGTERM)
        return efs_fail(err, -EIO, EFS_HDF5_PROGRAM " was killed while reading it; try again");
    if (signal > 0)
        return efs_fail(err, -EBADMSG, "libhdf5 crashed while reading it (%s); " REMEDY,
                        strsignal(signal));
    if (code == EFS_WIRE_EXIT_VERSION)
        return efs_fail(err, -EIO, EFS_HDF5_PROGRAM " is of another version; install both anew");
    return efs_fail(err, -EIO, EFS_HDF5_PROGRAM " exited with status %d; check that it runs", code);
}

static int try_processes(struct efs_hdf5 *h, struct talk *t)
{
    for (;;) {
        struct efs_process *p;
        int rc = efs_processes_take(h->processes, &p, t->err);
        if (rc < 0)
            return rc;
        bool used = p->used;
        t->socket = p->socket;
        t->heard = t->finished = t->gone = false;
        rc = converse(t);
        if (t->finished) {
            efs_processes_give_back(h->processes, p);
            return rc;
        }
        int status = efs_processes_discard(h->processes, p);
        if (!t->gone)
            return rc;
        if (efs_processes_cancelled(h->processes))
            return efs_fail(t->err, -ECANCELED, "the mount is ending");
        if (t->heard || !used)
            return explain_end(status, t->err);
    }
}

/* Nearly every job needs little memory. Those that run out take turns with much more. */
static int try_allowances(struct efs_hdf5 *h, struct talk *t, uint64_t scratch_bytes)
{
    t->request.allowance_bytes = USUAL_ALLOWANCE_BYTES + scratch_bytes;
    int rc = try_processes(h, t);
    if (rc != -ENOMEM || !t->finished)
        return rc;
    t->request.allowance_bytes =
        efs_max(t->request.allowance_bytes, h->memory_bytes + LIBRARY_BYTES);
    t->request.last_try = 1;
    pthread_mutex_lock(&h->large_allowance);
    rc = try_processes(h, t);
    pthread_mutex_unlock(&h->large_allowance);
    return rc;
}

static int run(struct efs_hdf5 *h, struct talk *t, size_t text_bytes, uint64_t scratch_bytes)
{
    if (text_bytes > EFS_WIRE_MAX_TEXT_BYTES)
        return efs_fail(t->err, -E2BIG, "a name in it is too long; rename that");
    t->request.version = EFS_WIRE_VERSION;
    t->request.text_bytes = text_bytes;
    t->request.container_bytes = t->reader->size_bytes;
    t->request.spin_ms = h->spin_ms;
    t->objects.limit = EFS_WIRE_MAX_OBJECTS * sizeof(unsigned);
    t->piece = malloc(PIECE_BYTES);
    int rc = t->piece ? try_allowances(h, t, scratch_bytes) : efs_fail_memory(t->err);
    free(t->piece);
    efs_buffer_free(&t->objects);
    return rc;
}

int efs_hdf5_index(struct efs_hdf5 *h, const struct efs_indexing *job, void **bytes, size_t *length,
                   struct efs_error *err)
{
    struct talk t = {
        .request = {.levels_above = job->levels_above, .limit_bytes = job->limit_bytes},
        .text = job->part,
        .reader = job->reader,
        .err = err,
    };
    int rc = run(h, &t, strlen(job->part), 0);
    if (rc < 0) {
        free(t.index);
        return rc;
    }
    *bytes = t.index;
    *length = t.index_bytes;
    return 0;
}

static int library_view(const struct efs_decoding *job, struct efs_library_view *view,
                        struct efs_error *err)
{
    if (job->view->parameters.length == sizeof *view) {
        memcpy(view, efs_index_at(job->index, job->view->parameters), sizeof *view);
        if (view->chunk_bytes >> 56 == 0 && view->copies <= 2)
            return 0;
    }
    return efs_fail(err, -EBADMSG, "the index of dataset %s is damaged; clear the cache",
                    efs_index_at(job->index, job->view->name));
}

/* The scratch is not touched: it stands for what the program holds meanwhile. */
static uint64_t scratch_for(const struct efs_decoding *job, const struct efs_library_view *view)
{
    return view->copies * job->length + 2 * view->chunk_bytes;
}

int efs_hdf5_scratch_bytes(const struct efs_decoding *job, uint64_t *bytes, struct efs_error *err)
{
    struct efs_library_view view;
    int rc = library_view(job, &view, err);
    if (rc == 0)
        *bytes = scratch_for(job, &view);
    return rc;
}

/* libhdf5 would wait for the chunks one by one. */
static void expect_chunks(const struct efs_decoding *job, const struct efs_library_view *view)
{
    if (!job->table || view->slab_bytes == 0 || job->length < view->slab_bytes / 4)
        return;
    const struct efs_array_chunk *chunks =
        (const struct efs_array_chunk *)efs_index_at(job->table, job->table->payload);
    size_t count = job->table->payload.length / sizeof *chunks, low = 0;
    uint64_t first = job->offset / view->slab_bytes * view->slab_chunks;
    uint64_t end = ((job->offset + job->length - 1) / view->slab_bytes + 1) * view->slab_chunks;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (chunks[middle].number < first)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t i = low; i < count && chunks[i].number < end; i++)
        if (chunks[i].address < job->reader->size_bytes)
            job->reader->expect(job->reader, EFS_CONTAINER_OBJECT, chunks[i].address,
                                chunks[i].stored_bytes);
}

int efs_hdf5_decode(struct efs_hdf5 *h, const struct efs_decoding *job, struct efs_error *err)
{
    struct efs_library_view view;
    int rc = library_view(job, &view, err);
    if (rc < 0)
        return rc;
    expect_chunks(job, &view);
    struct efs_error cause = {0};
    struct talk t = {
        .request = {.decode = 1, .offset = job->offset, .length = job->length},
        .text = &view,
        .reader = job->reader,
        .decoding = job,
        .err = &cause,
    };
    rc = run(h, &t, sizeof view, scratch_for(job, &view));
    if (rc < 0)
        return efs_fail(err, rc, "dataset %s: %s", efs_index_at(job->index, job->view->name),
                        cause.text);
    return 0;
}
