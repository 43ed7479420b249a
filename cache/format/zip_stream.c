/* Inflates a span of a large member. A deflate stream can only be read from its start, so states of
 * zlib are kept to go on from: *cursors*, where a span ended, and *checkpoints* along the way. */
#include <libdeflate.h>
#include <pthread.h>
#include <stdlib.h>
#include <zlib.h>

#include "cache/format/sink.h"
#include "cache/format/zip_member.h"
#include "cache/util/clock.h"
#include "cache/util/list.h"

#define STATE_BYTES (41 * EFS_KIB) /* zlib's window and tables */
#define MAX_STATES 2048            /* they are searched one by one */
#define MIN_SPACING_BYTES (4 * EFS_MIB)

#define OUTPUT_BYTES (128 * EFS_KIB)
#define INPUT_BYTES (EFS_ZIP_STREAM_SCRATCH_BYTES - OUTPUT_BYTES)
#define MIN_INPUT_BYTES (32 * EFS_KIB)

/* Each read of input waits for a round trip, so where memory allows, a few states that have far to
 * go get a buffer that is much larger than the scratch, and outlasts the call. */
#define BUFFERS 4
#define MAX_BUFFER_BYTES (8 * EFS_MIB)
#define IDLE_US (5 * EFS_SECOND)
#define FAR_BYTES (4 * EFS_MIB)

struct place {
    const struct efs_index_view *view;
    uint64_t position;         /* in the member */
    uint64_t input, input_end; /* in the container: what zlib has yet to be given */
    uint32_t crc;              /* of all before `position` */
};

struct state {
    struct efs_link link;
    struct place at;
    z_stream z;
    uint8_t *buffer; /* or NULL */
    uint64_t kept_us;
};

/* The least recently used first. */
struct shelf {
    struct efs_link states;
    size_t count, limit;
};

struct efs_zip_streams {
    size_t buffer_bytes;
    _Atomic int spare_buffers; /* taken only under the lock */
    pthread_mutex_t lock;      /* guards the shelves */
    struct shelf cursors, checkpoints;
};

static void drop_buffer(struct efs_zip_streams *streams, struct state *s)
{
    streams->spare_buffers += s->buffer != NULL;
    free(s->buffer);
    s->buffer = NULL;
    s->z.avail_in = 0;
}

static void free_state(struct efs_zip_streams *streams, struct state *s)
{
    drop_buffer(streams, s);
    inflateEnd(&s->z);
    free(s);
}

static struct state *copy_state(struct state *from)
{
    struct state *s = calloc(1, sizeof *s);
    if (!s || inflateCopy(&s->z, &from->z) != Z_OK) {
        free(s);
        return NULL;
    }
    s->at = from->at;
    s->z.avail_in = 0;
    return s;
}

static struct state *take_off(struct shelf *shelf, struct state *s)
{
    efs_list_remove(&s->link);
    shelf->count--;
    return s;
}

static void trim(struct efs_zip_streams *streams, struct shelf *shelf, size_t count)
{
    efs_list_each_safe (link, &shelf->states) {
        if (shelf->count <= count)
            break;
        free_state(streams, take_off(shelf, efs_container(link, struct state, link)));
    }
}

struct efs_zip_streams *efs_zip_streams_new(uint64_t budget_bytes)
{
    struct efs_zip_streams *streams = calloc(1, sizeof *streams);
    if (!streams)
        return NULL;
    streams->buffer_bytes = efs_min(budget_bytes / 2 / BUFFERS, MAX_BUFFER_BYTES);
    if (streams->buffer_bytes > INPUT_BYTES) {
        streams->spare_buffers = BUFFERS;
        budget_bytes -= BUFFERS * streams->buffer_bytes;
    }
    size_t states = efs_clamp(budget_bytes / STATE_BYTES, 1, MAX_STATES);
    streams->cursors.limit = efs_max(states / 4, efs_min(states, 3));
    streams->checkpoints.limit = states - streams->cursors.limit;
    efs_list_init(&streams->cursors.states);
    efs_list_init(&streams->checkpoints.states);
    pthread_mutex_init(&streams->lock, NULL);
    return streams;
}

void efs_zip_streams_free(struct efs_zip_streams *streams)
{
    if (!streams)
        return;
    trim(streams, &streams->cursors, 0);
    trim(streams, &streams->checkpoints, 0);
    pthread_mutex_destroy(&streams->lock);
    free(streams);
}

/* The view's last state at or before `position`, or NULL. */
static struct state *nearest(struct shelf *shelf, const struct efs_index_view *view,
                             uint64_t position)
{
    struct state *best = NULL;
    efs_list_each (link, &shelf->states) {
        struct state *s = efs_container(link, struct state, link);
        if (s->at.view == view && s->at.position <= position &&
            (!best || s->at.position > best->at.position))
            best = s;
    }
    return best;
}

/* Takes `s`, which may be NULL. */
static void keep(struct efs_zip_streams *streams, struct shelf *shelf, struct state *s)
{
    if (!s)
        return;
    s->kept_us = efs_now_us();
    pthread_mutex_lock(&streams->lock);
    struct state *twin = nearest(shelf, s->at.view, s->at.position);
    if (twin && twin->at.position == s->at.position) {
        free_state(streams, s);
    } else {
        efs_list_append(&shelf->states, &s->link);
        shelf->count++;
        trim(streams, shelf, shelf->limit);
    }
    pthread_mutex_unlock(&streams->lock);
}

/* A state of the caller's own from which to reach `position`, or NULL to start afresh. */
static struct state *resume(struct efs_zip_streams *streams, const struct efs_index_view *view,
                            uint64_t position)
{
    pthread_mutex_lock(&streams->lock);
    struct state *s = nearest(&streams->cursors, view, position);
    struct state *checkpoint = nearest(&streams->checkpoints, view, position);
    if (checkpoint && (!s || s->at.position < checkpoint->at.position)) {
        efs_list_remove(&checkpoint->link);
        efs_list_append(&streams->checkpoints.states, &checkpoint->link);
        s = copy_state(checkpoint);
    } else if (s && s->at.position < position) {
        s = copy_state(s); /* a reader that is further back may yet want it */
    } else if (s) {
        take_off(&streams->cursors, s);
    }
    pthread_mutex_unlock(&streams->lock);
    return s;
}

/* Takes one from a cursor only if that is idle: members that are read by turns would otherwise take
 * each other's, and fetch their input many times over. The state works without one too. */
static void lend_buffer(struct efs_zip_streams *streams, struct state *s)
{
    uint64_t now_us = efs_now_us();
    pthread_mutex_lock(&streams->lock);
    efs_list_each (link, &streams->cursors.states) {
        struct state *other = efs_container(link, struct state, link);
        if (streams->spare_buffers > 0 || other->kept_us + IDLE_US > now_us)
            break;
        drop_buffer(streams, other);
    }
    if (streams->spare_buffers > 0) {
        s->buffer = malloc(streams->buffer_bytes);
        streams->spare_buffers -= s->buffer != NULL;
    }
    pthread_mutex_unlock(&streams->lock);
}

static int start(struct efs_zip_reading *r, const struct efs_index_view *view, struct state **out)
{
    uint8_t header[EFS_ZIP_LOCAL_BYTES];
    uint64_t data = 0;
    int rc = r->reader->read(r->reader, EFS_CONTAINER_OBJECT, r->member->header_offset,
                             sizeof header, header, r->err);
    if (rc == 0)
        rc = efs_zip_data_offset(r, header, &data);
    if (rc < 0)
        return rc;
    struct state *s = calloc(1, sizeof *s);
    if (!s || inflateInit2(&s->z, -MAX_WBITS) != Z_OK) {
        free(s);
        return efs_fail_memory(r->err);
    }
    s->at =
        (struct place){.view = view, .input = data, .input_end = data + r->member->stored_bytes};
    *out = s;
    return 0;
}

/* One call's work. */
struct run {
    struct efs_zip_reading *reading;
    const struct efs_decoding *job;
    struct state *state;
    size_t buffer_bytes;
};

/* For a state without a buffer: about how much input takes the state to the end of the span, if the
 * rest of the member is evenly compressed. Too much is fetched twice, and too little costs another
 * round trip. */
static uint64_t input_needed(const struct run *run)
{
    const struct place *at = &run->state->at;
    uint64_t left = at->input_end - at->input;
    double share = (double)(run->job->offset + run->job->length - at->position) /
                   (double)efs_max(run->reading->size_bytes - at->position, 1);
    return efs_min((uint64_t)((double)left * share * 1.03) + MIN_INPUT_BYTES, left);
}

static int refill(struct run *run)
{
    struct state *s = run->state;
    struct efs_reader *reader = run->reading->reader;
    uint8_t *into = s->buffer ? s->buffer : run->job->scratch;
    size_t length = s->buffer ? efs_min(s->at.input_end - s->at.input, run->buffer_bytes)
                              : efs_min(input_needed(run), INPUT_BYTES);
    s->z.next_in = into;
    s->z.avail_in = (uInt)length;
    return reader->read(reader, EFS_CONTAINER_OBJECT, s->at.input, length, into, run->reading->err);
}

/* Inflates until `length` bytes are at `out`. Returns 1 if the stream has ended, or else 0. */
static int inflate_some(struct run *run, uint8_t *out, size_t length)
{
    struct state *s = run->state;
    s->z.next_out = out;
    s->z.avail_out = (uInt)length;
    while (s->z.avail_out > 0) {
        int rc = s->z.avail_in == 0 && s->at.input < s->at.input_end ? refill(run) : 0;
        if (rc < 0)
            return rc;
        uInt given = s->z.avail_in;
        int result = inflate(&s->z, Z_NO_FLUSH);
        s->at.input += given - s->z.avail_in;
        if (result == Z_STREAM_END)
            return 1;
        if (result == Z_MEM_ERROR)
            return efs_fail_memory(run->reading->err);
        if (result != Z_OK)
            return efs_zip_damaged(run->reading, "it does not inflate to its size");
    }
    return 0;
}

static int advance(struct run *run, uint64_t length)
{
    struct place *at = &run->state->at;
    uint8_t *out = run->job->scratch + INPUT_BYTES;
    /* Room for one byte more shows whether the stream ends where the member does. */
    bool last = at->position + length == run->reading->size_bytes;
    int ended = inflate_some(run, out, length + last);
    if (ended < 0)
        return ended;
    if (ended != last || run->state->z.avail_out != last)
        return efs_zip_damaged(run->reading, "it does not inflate to its size");
    at->crc = libdeflate_crc32(at->crc, out, length);
    if (last && at->crc != run->reading->member->crc)
        return efs_zip_damaged(run->reading, "its checksum is wrong");
    efs_sink_write(run->job, at->position, out, length);
    at->position += length;
    return 0;
}

/* A member's checkpoints take up to half of the shelf, so that two members do not fight for it. */
static uint64_t spacing_of(const struct efs_zip_streams *streams, uint64_t size_bytes)
{
    uint64_t spacing = size_bytes / (streams->checkpoints.limit / 2 + 1);
    return (spacing / MIN_SPACING_BYTES + 1) * MIN_SPACING_BYTES;
}

int efs_zip_stream(struct efs_zip_streams *streams, struct efs_zip_reading *r,
                   const struct efs_decoding *job)
{
    struct run run = {.reading = r,
                      .job = job,
                      .state = resume(streams, job->view, job->offset),
                      .buffer_bytes = streams->buffer_bytes};
    int rc = run.state ? 0 : start(r, job->view, &run.state);
    if (rc < 0 || !run.state)
        return rc;
    const struct place *at = &run.state->at;
    uint64_t end = job->offset + job->length, spacing = spacing_of(streams, r->size_bytes);
    bool in_order = at->position == job->offset && job->offset > 0;
    if (!run.state->buffer && (in_order || end - at->position >= FAR_BYTES))
        lend_buffer(streams, run.state);
    while (rc == 0 && at->position < end) {
        uint64_t stop = efs_min(end, (at->position / spacing + 1) * spacing);
        rc = advance(&run, efs_min(stop - at->position, OUTPUT_BYTES - 1));
        if (rc == 0 && at->position % spacing == 0 && at->position < r->size_bytes)
            keep(streams, &streams->checkpoints, copy_state(run.state));
    }
    if (!run.state->buffer)
        run.state->z.avail_in = 0; /* what is left lies in the scratch */
    if (rc == 0 && end < r->size_bytes)
        keep(streams, &streams->cursors, run.state);
    else
        free_state(streams, run.state);
    return rc;
}
