/* Fetches ahead of a tar's headers, and judges its end. */
#include "cache/format/tar_scan.h"

#include <inttypes.h>
#include <string.h>

#include "cache/util/text.h"

#define BLOCK EFS_TAR_BLOCK_BYTES
#define END_MARK_BYTES (2 * BLOCK)
#define USUAL_RECORD_BYTES (20 * BLOCK)
#define MAX_RECORD_BYTES (4 * EFS_MIB)
#define MAX_TRAILER_BYTES (64 * EFS_KIB)

/* What a link delivers in about the time of a round trip, and what a miss fetches anyway. */
#define ROUND_TRIP_BYTES ((int64_t)EFS_MIB)
#define MISS_BYTES (16 * EFS_KIB)
#define MAX_AHEAD_BYTES (32 * (int64_t)EFS_MIB)

/* Only a header says where the next is. Hopping to it costs a round trip, and reading through to it
 * costs the bytes between. We read as far ahead as reading through has been the cheaper, so a wrong
 * guess wastes no more than the right ones have saved. */
void efs_tar_scan_ahead(struct efs_tar_scan *s)
{
    if (s->at / MISS_BYTES != s->last_header / MISS_BYTES)
        s->gain_bytes += ROUND_TRIP_BYTES;
    s->gain_bytes -= (int64_t)efs_min(s->at - s->last_header, 2 * MAX_AHEAD_BYTES);
    s->last_header = s->at;
    if (s->gain_bytes > MAX_AHEAD_BYTES)
        s->gain_bytes = MAX_AHEAD_BYTES;
    if (s->gain_bytes < -4 * ROUND_TRIP_BYTES)
        s->gain_bytes = -4 * ROUND_TRIP_BYTES;
    if (s->gain_bytes <= 0)
        return;
    uint64_t from = efs_max(s->expected_end, s->at), end = s->at + (uint64_t)s->gain_bytes;
    if (from < s->reader->size_bytes && efs_less(end, from) > (uint64_t)s->gain_bytes / 8) {
        s->reader->expect(s->reader, EFS_CONTAINER_OBJECT, from, end - from);
        s->expected_end = end;
    }
}

bool efs_tar_all_zeros(const void *bytes, size_t length)
{
    const char *b = bytes;
    return length == 0 || (b[0] == 0 && memcmp(b, b + 1, length - 1) == 0);
}

/* Whether some record size accounts for so many bytes after the last member. */
static bool is_padding(uint64_t size_bytes, uint64_t tail_bytes)
{
    if (tail_bytes < END_MARK_BYTES + USUAL_RECORD_BYTES)
        return true;
    for (uint64_t record = MAX_RECORD_BYTES; record + END_MARK_BYTES > tail_bytes; record -= BLOCK)
        if (size_bytes % record == 0)
            return true;
    return false;
}

struct tail {
    uint64_t first_data; /* where the first block that is not zeros is, or 0 */
    bool has_header, ends_in_zeros;
};

static int read_tail(struct efs_tar_scan *s, struct tail *tail, struct efs_error *err)
{
    struct efs_reader *r = s->reader;
    uint64_t end = efs_min(r->size_bytes, s->at + MAX_RECORD_BYTES + END_MARK_BYTES);
    uint64_t from = efs_max(s->at, s->expected_end);
    if (from < end)
        r->expect(r, EFS_CONTAINER_OBJECT, from, end - from);
    for (uint64_t at = s->at; at < end && !tail->has_header; at += BLOCK) {
        char block[BLOCK] = {0};
        int rc = r->read(r, EFS_CONTAINER_OBJECT, at, efs_min(BLOCK, end - at), block, err);
        if (rc < 0)
            return rc;
        tail->ends_in_zeros = efs_tar_all_zeros(block, BLOCK);
        if (!tail->ends_in_zeros && !tail->first_data)
            tail->first_data = at;
        tail->has_header = efs_tar_is_header(block);
    }
    return 0;
}

/* tar stops at the first zeros without a word. But a gap that a broken download left is zeros too,
 * so what follows them must not look like the rest of an archive. */
int efs_tar_scan_end(struct efs_tar_scan *s, struct efs_builder *b, struct efs_error *err)
{
    uint64_t size_bytes = s->reader->size_bytes, tail_bytes = size_bytes - s->at;
    struct tail tail = {0};
    int rc = read_tail(s, &tail, err);
    if (rc < 0)
        return rc;
    if (tail.first_data) {
        if (tail.has_header || tail.ends_in_zeros || tail_bytes > MAX_TRAILER_BYTES ||
            tail.first_data < s->at + END_MARK_BYTES)
            return efs_fail(err, -EBADMSG,
                            "the tar goes on after the zeros that end it at byte %" PRIu64
                            ", so it is damaged, or several were joined with cat; " EFS_TAR_REMEDY
                            ", or join them with tar --concatenate",
                            s->at);
        efs_builder_note(b, "the %s after the end of the tar are ignored",
                         efs_text_bytes(size_bytes - tail.first_data).text);
    } else if (!is_padding(size_bytes, tail_bytes)) {
        return efs_fail(err, -EBADMSG,
                        "the tar turns to zeros at byte %" PRIu64
                        ", %s before its end, as an unfinished download does; " EFS_TAR_REMEDY,
                        s->at, efs_text_bytes(tail_bytes).text);
    } else if (tail_bytes < END_MARK_BYTES) {
        efs_builder_note(b, "the tar has no end mark; if it was cut, members are missing");
    } else if (tail_bytes >= END_MARK_BYTES + USUAL_RECORD_BYTES) {
        efs_builder_note(b,
                         "the tar ends with %s of zeros; unless that is padding, members are "
                         "missing",
                         efs_text_bytes(tail_bytes).text);
    }
    return 0;
}
