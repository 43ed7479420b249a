/* An object's header as the file has it, and the message in it that says where data is. */
#include "cache/format/hdf5/header.h"

#include <string.h>

#define WHAT "object header"
#define MAX_BLOCKS 65536
#define OLD_PREFIX_BYTES 16

enum header_flags {
    LOG_OF_WIDTH = 3,
    HAS_ORDER = 4,
    HAS_THRESHOLDS = 16,
    HAS_TIMES = 32,
};

enum layout_flags {
    RAW_EDGES = 1,
    FILTERED_SINGLE_CHUNK = 2,
};

struct range {
    uint64_t address, length;
};

static int read_prefix(struct efs_h5_job *job, struct efs_h5_header *h, struct efs_error *err)
{
    struct efs_h5_block block = {WHAT, .address = h->address, .length = OLD_PREFIX_BYTES};
    struct efs_h5_cursor c;
    int rc = efs_h5_read_block(job, block, &c, err);
    if (rc < 0)
        return rc;
    size_t size_at = 8, size_width = 4;
    h->version = 1;
    h->message_prefix_bytes = 8;
    if (memcmp(c.at, "OHDR\2", 5) == 0) {
        unsigned flags = c.at[5];
        h->version = 2;
        h->message_prefix_bytes = flags & HAS_ORDER ? 6 : 4;
        size_at = 6 + (flags & HAS_TIMES ? 16 : 0) + (flags & HAS_THRESHOLDS ? 4 : 0);
        size_width = (size_t)1 << (flags & LOG_OF_WIDTH);
        block.length = size_at + size_width;
        rc = efs_h5_read_block(job, block, &c, err);
    } else if (c.at[0] != 1) {
        rc = efs_h5_damaged(err, WHAT);
    }
    if (rc < 0)
        return rc;
    h->prefix_bytes = c.left;
    memcpy(h->prefix, c.at, c.left);
    efs_h5_take_bytes(&c, size_at);
    h->first_block_bytes = efs_min(efs_h5_take(&c, size_width), UINT32_MAX);
    return 0;
}

static bool take_messages(struct efs_h5_job *job, struct efs_h5_header *h, struct efs_h5_cursor c,
                          struct efs_buffer *blocks)
{
    while (c.left >= h->message_prefix_bytes) {
        struct efs_h5_message m = {.at = h->bodies.length};
        m.type = efs_h5_take(&c, h->version == 1 ? 2 : 1);
        m.length = efs_h5_take(&c, 2);
        m.flags = efs_h5_take(&c, 1);
        m.order = efs_h5_take(&c, h->version == 1 ? 3 : h->message_prefix_bytes - 4);
        struct efs_h5_cursor body = {.at = efs_h5_take_bytes(&c, m.length), .left = m.length};
        if (!body.at)
            return false;
        if (m.type == EFS_H5_CONTINUATION) {
            struct range next = {.address = efs_h5_take_address(job, &body)};
            next.length = efs_h5_take(&body, job->super.length_bytes);
            efs_h5_expect(job, next.address, efs_min(next.length, EFS_MIB));
            efs_buffer_append(blocks, &next, sizeof next);
        } else if (m.type != EFS_H5_NIL) {
            efs_buffer_append(&h->messages, &m, sizeof m);
            efs_buffer_append(&h->bodies, body.at, m.length);
        }
    }
    return true;
}

int efs_h5_read_header(struct efs_h5_job *job, uint64_t address, struct efs_h5_header *h,
                       struct efs_error *err)
{
    *h = (struct efs_h5_header){
        .address = address, .messages = EFS_H5_BUFFER, .bodies = EFS_H5_BUFFER};
    int rc = read_prefix(job, h, err);
    bool sealed = h->version == 2;
    struct efs_buffer blocks = {.limit = MAX_BLOCKS * sizeof(struct range)};
    struct range range = {address, h->prefix_bytes + h->first_block_bytes +
                                       (sealed ? EFS_H5_CHECKSUM_BYTES : 0)};
    efs_buffer_append(&blocks, &range, sizeof range);
    /* The blocks lie apart, so together they fit in the file. That ends a chain that is a ring. */
    uint64_t room = job->size_bytes;
    for (size_t at = 0; rc == 0 && at < blocks.length; at += sizeof range) {
        memcpy(&range, blocks.data + at, sizeof range);
        struct efs_h5_block block = {WHAT, sealed && at ? "OCHK" : NULL, sealed, range.address,
                                     range.length};
        struct efs_h5_cursor c;
        rc = efs_h5_read_block(job, block, &c, err);
        if (rc < 0)
            break;
        efs_h5_take_bytes(&c, at ? 0 : h->prefix_bytes);
        if (range.length > room || !take_messages(job, h, c, &blocks) || blocks.error)
            rc = efs_h5_damaged(err, WHAT);
        else if (h->messages.error || h->bodies.error)
            rc = efs_h5_no_memory(err);
        room -= range.length;
    }
    efs_buffer_free(&blocks);
    return rc;
}

void efs_h5_free_header(struct efs_h5_header *h)
{
    efs_buffer_free(&h->messages);
    efs_buffer_free(&h->bodies);
}

const struct efs_h5_message *efs_h5_find_message(const struct efs_h5_header *h,
                                                 enum efs_h5_message_type type)
{
    const struct efs_h5_message *messages = (const struct efs_h5_message *)h->messages.data;
    for (size_t i = 0; i < h->messages.length / sizeof *messages; i++)
        if (messages[i].type == type)
            return &messages[i];
    return NULL;
}

struct efs_h5_cursor efs_h5_message_body(const struct efs_h5_header *h,
                                         const struct efs_h5_message *m)
{
    if (!m || (m->flags & EFS_H5_MESSAGE_SHARED))
        return (struct efs_h5_cursor){.overrun = true};
    return (struct efs_h5_cursor){.at = (const uint8_t *)h->bodies.data + m->at, .left = m->length};
}

/* A chunk's last dimension is the size of an element. */
static uint64_t take_dimensions(struct efs_h5_cursor *c, uint64_t count, uint64_t width)
{
    efs_h5_take_bytes(c, efs_less(count, 1) * width);
    return efs_h5_take(c, count ? width : 0);
}

static void take_old_layout(const struct efs_h5_job *job, struct efs_h5_cursor *c,
                            struct efs_h5_layout *l)
{
    uint64_t dimensions = efs_h5_take(c, 1);
    l->class = efs_h5_take(c, 1);
    efs_h5_take_bytes(c, 5);
    if (l->class != EFS_H5_COMPACT)
        l->address = efs_h5_take_address(job, c);
    l->element_bytes = take_dimensions(c, dimensions, 4);
    if (l->class == EFS_H5_COMPACT) {
        l->stored_bytes = efs_h5_take(c, 4);
        l->compact = efs_h5_take_bytes(c, l->stored_bytes);
    }
}

static void take_new_chunks(const struct efs_h5_job *job, struct efs_h5_cursor *c,
                            struct efs_h5_layout *l)
{
    static const uint8_t settings_bytes[] = {
        [EFS_H5_FIXED_ARRAY] = 1, [EFS_H5_EXTENSIBLE_ARRAY] = 5, [EFS_H5_BTREE_2] = 6};
    uint64_t flags = efs_h5_take(c, 1), dimensions = efs_h5_take(c, 1);
    l->raw_edges = flags & RAW_EDGES;
    l->element_bytes = take_dimensions(c, dimensions, efs_h5_take(c, 1));
    l->index = efs_h5_take(c, 1);
    if (l->index == EFS_H5_SINGLE_CHUNK && (flags & FILTERED_SINGLE_CHUNK)) {
        l->stored_bytes = efs_h5_take(c, job->super.length_bytes);
        l->filter_mask = efs_h5_take(c, 4);
    }
    efs_h5_take_bytes(c, l->index <= EFS_H5_BTREE_2 ? settings_bytes[l->index] : UINT64_MAX);
    l->address = efs_h5_take_address(job, c);
}

static void take_layout(const struct efs_h5_job *job, struct efs_h5_cursor *c, uint64_t version,
                        struct efs_h5_layout *l)
{
    l->class = efs_h5_take(c, 1);
    if (l->class == EFS_H5_COMPACT) {
        l->stored_bytes = efs_h5_take(c, 2);
        l->compact = efs_h5_take_bytes(c, l->stored_bytes);
    } else if (l->class == EFS_H5_CONTIGUOUS) {
        l->address = efs_h5_take_address(job, c);
        l->stored_bytes = efs_h5_take(c, job->super.length_bytes);
    } else if (l->class == EFS_H5_CHUNKED && version == 3) {
        uint64_t dimensions = efs_h5_take(c, 1);
        l->address = efs_h5_take_address(job, c);
        l->element_bytes = take_dimensions(c, dimensions, 4);
    } else if (l->class == EFS_H5_CHUNKED) {
        take_new_chunks(job, c, l);
    }
}

int efs_h5_parse_layout(const struct efs_h5_job *job, const struct efs_h5_header *h,
                        struct efs_h5_layout *out, struct efs_error *err)
{
    struct efs_h5_cursor c = efs_h5_message_body(h, efs_h5_find_message(h, EFS_H5_LAYOUT));
    *out = (struct efs_h5_layout){.address = EFS_H5_NOWHERE,
                                  .external = efs_h5_find_message(h, EFS_H5_EXTERNAL_FILES)};
    uint64_t version = efs_h5_take(&c, 1);
    if (version < 3)
        take_old_layout(job, &c, out);
    else
        take_layout(job, &c, version, out);
    if (c.overrun || version == 0 || version > 5 || out->class > EFS_H5_VIRTUAL)
        return efs_h5_damaged(err, "layout");
    return 0;
}
