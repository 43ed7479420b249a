/* A job's line to the daemon: a reader with a small cache, and the watch for jobs that hang. */
#include "cache/format/hdf5/daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "cache/util/clock.h"
#include "cache/util/table.h"

#define BLOCK_BYTES (16 * EFS_KIB) /* what the daemon fetches anyway */
#define BLOCK_SLOTS 251
#define REPORT_EVERY_US (100 * EFS_MS)
/* A job that reads in circles mostly waits, so its processor time would take hours to run out. */
#define SPARE_REREADS 16384

struct block {
    unsigned object;
    uint64_t number;
    uint8_t *bytes; /* NULL while the slot is empty */
};

static struct {
    struct efs_reader reader;
    uint64_t sizes[EFS_WIRE_MAX_OBJECTS + 1];
    struct block blocks[BLOCK_SLOTS];
    struct efs_wire_message expected[1 + EFS_WIRE_MAX_EXPECTED]; /* after their message */
    size_t expected_count;

    struct efs_table seen; /* the blocks at which reads have begun */
    uint64_t rereads, spin_ms, reported_us, done, total;
} line;

static void put(const void *bytes, uint64_t length)
{
    for (const char *at = bytes, *end = at + length; at < end;) {
        ssize_t sent = send(EFS_WIRE_DESCRIPTOR, at, end - at, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            _exit(EXIT_FAILURE);
        at += sent < 0 ? 0 : sent;
    }
}

static void get(void *bytes, size_t length)
{
    for (char *at = bytes, *end = at + length; at < end;) {
        ssize_t got = recv(EFS_WIRE_DESCRIPTOR, at, end - at, 0);
        if (got == 0 || (got < 0 && errno != EINTR))
            _exit(EXIT_FAILURE);
        at += got < 0 ? 0 : got;
    }
}

static void say(enum efs_wire_kind kind, unsigned object, uint64_t offset, uint64_t length)
{
    struct efs_wire_message message = {kind, object, offset, length};
    put(&message, sizeof message);
}

void efs_h5_end_for_memory(void)
{
    efs_h5_give_failure(&(struct efs_error){
        -ENOMEM, "reading it takes more memory than is allowed; raise --memory"});
    _exit(EXIT_SUCCESS);
}

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        efs_h5_end_for_memory();
    return memory;
}

static void send_expected(void)
{
    if (line.expected_count == 0)
        return;
    line.expected[0] =
        (struct efs_wire_message){.kind = EFS_WIRE_EXPECT, .length = line.expected_count};
    put(line.expected, (1 + line.expected_count) * sizeof *line.expected);
    line.expected_count = 0;
}

static void renew_allowance(void)
{
    struct timeval allowance = {(time_t)(line.spin_ms / 1000), (long)(line.spin_ms % 1000 * 1000)};
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = allowance}, NULL);
}

static void note_headway(void)
{
    line.rereads = 0;
    uint64_t now_us = efs_now_us();
    if (now_us - line.reported_us < REPORT_EVERY_US)
        return;
    line.reported_us = now_us;
    renew_allowance();
    send_expected();
    say(EFS_WIRE_PROGRESS, 0, line.done, line.total);
}

static void note_read(unsigned object, uint64_t offset)
{
    if (!efs_table_find(&line.seen, &line.sizes[object], offset / BLOCK_BYTES)) {
        efs_table_add(&line.seen, allocate(sizeof(struct efs_table_entry)), &line.sizes[object],
                      offset / BLOCK_BYTES);
        note_headway();
    } else if (++line.rereads > SPARE_REREADS + 4 * line.seen.count) {
        raise(SIGPROF);
    }
}

static int fetch(unsigned object, uint64_t offset, size_t length, uint8_t *into)
{
    struct efs_wire_answer answer;
    note_read(object, offset);
    send_expected();
    say(EFS_WIRE_READ, object, offset, length);
    get(&answer, sizeof answer);
    if (answer.code == 0)
        get(into, length);
    return answer.code;
}

static struct block *slot_of(unsigned object, uint64_t number)
{
    return &line.blocks[(number + 97 * (uint64_t)object) % BLOCK_SLOTS];
}

static bool is_cached(unsigned object, uint64_t number)
{
    const struct block *block = slot_of(object, number);
    return block->bytes && block->object == object && block->number == number;
}

static int read_in_block(unsigned object, uint64_t offset, size_t length, uint8_t *into)
{
    uint64_t number = offset / BLOCK_BYTES, start = number * BLOCK_BYTES;
    struct block *block = slot_of(object, number);
    if (!is_cached(object, number)) {
        if (!block->bytes)
            block->bytes = allocate(BLOCK_BYTES);
        int rc =
            fetch(object, start, efs_min(BLOCK_BYTES, line.sizes[object] - start), block->bytes);
        if (rc < 0)
            return rc;
        block->object = object;
        block->number = number;
    }
    memcpy(into, block->bytes + (offset - start), length);
    return 0;
}

static void expect(struct efs_reader *r, unsigned object, uint64_t offset, uint64_t length)
{
    (void)r;
    length = efs_min(length, efs_less(line.sizes[object], offset));
    uint64_t first = offset / BLOCK_BYTES, last = (offset + length - 1) / BLOCK_BYTES;
    if (length == 0 || (last - first < 2 && is_cached(object, first) && is_cached(object, last)))
        return;
    struct efs_wire_message *latest = &line.expected[line.expected_count];
    if (line.expected_count > 0 && latest->object == object && offset >= latest->offset &&
        first <= (latest->offset + latest->length - 1) / BLOCK_BYTES + 1) {
        latest->length = efs_max(latest->length, offset + length - latest->offset);
        return;
    }
    if (line.expected_count == EFS_WIRE_MAX_EXPECTED)
        send_expected();
    line.expected[++line.expected_count] =
        (struct efs_wire_message){.object = object, .offset = offset, .length = length};
}

static int read_range(struct efs_reader *r, unsigned object, uint64_t offset, size_t length,
                      void *into, struct efs_error *err)
{
    int rc = offset > line.sizes[object] || length > line.sizes[object] - offset ? -ERANGE : 0;
    bool small = length <= 2 * BLOCK_BYTES;
    if (rc == 0 && offset % BLOCK_BYTES + length > BLOCK_BYTES)
        expect(r, object, offset, length);
    for (size_t done = 0, piece; rc == 0 && done < length; done += piece) {
        uint64_t at = offset + done;
        piece = efs_min(length - done,
                        small ? BLOCK_BYTES - at % BLOCK_BYTES : EFS_WIRE_MAX_READ_BYTES);
        rc = (small ? read_in_block : fetch)(object, at, piece, (uint8_t *)into + done);
    }
    if (rc < 0)
        return efs_fail(err, rc, "the file ends before the data does, so it is cut; copy it again");
    return 0;
}

static int open_object(struct efs_reader *r, const char *path, unsigned *object,
                       uint64_t *size_bytes, struct efs_error *err)
{
    (void)r;
    struct efs_wire_answer answer = {.code = path[0] == '/' ? -EXDEV : -ENOENT};
    if (path[0] != '/' && strlen(path) <= EFS_WIRE_MAX_TEXT_BYTES) {
        say(EFS_WIRE_OPEN, 0, 0, strlen(path));
        put(path, strlen(path));
        get(&answer, sizeof answer);
    }
    if (answer.code == -EXDEV)
        return efs_fail(err, -EXDEV,
                        "%s is outside the source; mount a directory that holds both files, and "
                        "refer to it by a relative name",
                        path);
    if (answer.code < 0)
        return efs_fail(err, answer.code, "%s is missing; put it back", path);
    *object = answer.object;
    *size_bytes = line.sizes[answer.object] = answer.size_bytes;
    return 0;
}

static int progress(struct efs_reader *r, uint64_t done, uint64_t total)
{
    (void)r;
    if (done != line.done || total != line.total) {
        line.done = done;
        line.total = total;
        note_headway();
    }
    return 0;
}

void efs_h5_await_request(struct efs_wire_request *request, const char **text,
                          struct efs_reader **reader)
{
    static _Alignas(uint64_t) char text_bytes[EFS_WIRE_MAX_TEXT_BYTES + 1];
    if (efs_table_init(&line.seen) < 0)
        _exit(EXIT_FAILURE);
    get(&request->version, sizeof request->version);
    if (request->version != EFS_WIRE_VERSION)
        _exit(EFS_WIRE_EXIT_VERSION);
    get((char *)request + sizeof request->version, sizeof *request - sizeof request->version);
    get(text_bytes, efs_min(request->text_bytes, EFS_WIRE_MAX_TEXT_BYTES));
    line.sizes[EFS_CONTAINER_OBJECT] = request->container_bytes;
    line.reader =
        (struct efs_reader){request->container_bytes, read_range, expect, open_object, progress};
    line.spin_ms = request->spin_ms;
    line.reported_us = efs_now_us();
    renew_allowance();
    *text = text_bytes;
    *reader = &line.reader;
}

void efs_h5_give_result(const void *bytes, uint64_t length)
{
    say(EFS_WIRE_RESULT, 0, 0, length);
    put(bytes, length);
}

void efs_h5_give_failure(const struct efs_error *err)
{
    say(EFS_WIRE_FAILURE, 0, -err->code, strlen(err->text));
    put(err->text, strlen(err->text));
}
