/* Changes an object's header without changing its address. */
#include "cache/format/hdf5/rewrite.h"

#include <stdlib.h>
#include <string.h>

#define OLD_ALIGNMENT 8
#define MOST_NIL_BYTES 32768

static size_t padded(const struct efs_h5_header *h, size_t length)
{
    return h->version == 1 ? (length + OLD_ALIGNMENT - 1) / OLD_ALIGNMENT * OLD_ALIGNMENT : length;
}

static size_t seal_bytes(const struct efs_h5_header *h)
{
    return h->version == 1 ? 0 : EFS_H5_CHECKSUM_BYTES;
}

static size_t continuation_bytes(const struct efs_h5_job *job, const struct efs_h5_header *h)
{
    return padded(h, job->super.address_bytes + job->super.length_bytes);
}

/* Into zeros. Returns where the body goes. */
static uint8_t *store_prefix(const struct efs_h5_header *h, uint8_t *at, struct efs_h5_message m)
{
    size_t type_bytes = h->version == 1 ? 2 : 1;
    efs_h5_store(at, m.type, type_bytes);
    efs_h5_store(at + type_bytes, m.length, 2);
    at[type_bytes + 2] = m.flags;
    if (h->version == 2)
        efs_h5_store(at + 4, m.order, h->message_prefix_bytes - 4);
    return at + h->message_prefix_bytes;
}

static size_t append_message(struct efs_h5_rewrite *r, struct efs_h5_message m, const char *body)
{
    uint8_t prefix[8] = {0};
    size_t length = m.length;
    m.length = padded(&r->header, length);
    efs_buffer_append(&r->block, prefix, store_prefix(&r->header, prefix, m) - prefix);
    size_t at = r->block.length;
    efs_buffer_append(&r->block, body, length);
    efs_h5_append_number(&r->block, 0, padded(&r->header, length) - length);
    r->message_count++;
    return at;
}

bool efs_h5_can_rewrite(const struct efs_h5_job *job, const struct efs_h5_header *h)
{
    return h->first_block_bytes >= h->message_prefix_bytes + continuation_bytes(job, h);
}

void efs_h5_begin_rewrite(struct efs_h5_rewrite *r, const struct efs_h5_header *h, uint32_t dropped)
{
    *r = (struct efs_h5_rewrite){.header = *h, .block = EFS_H5_BUFFER};
    r->header.messages = r->header.bodies = (struct efs_buffer){0};
    efs_buffer_append(&r->block, "OCHK", h->version == 1 ? 0 : EFS_H5_SIGNATURE_BYTES);
    const struct efs_h5_message *messages = (const struct efs_h5_message *)h->messages.data;
    for (size_t i = 0; i < h->messages.length / sizeof *messages; i++)
        if (messages[i].type >= 32 || !(dropped & EFS_H5_TYPE_BIT(messages[i].type)))
            append_message(r, messages[i], h->bodies.data + messages[i].at);
    if (r->message_count == 0)
        append_message(r, (struct efs_h5_message){.type = EFS_H5_NIL}, "");
}

size_t efs_h5_add_message(struct efs_h5_rewrite *r, enum efs_h5_message_type type,
                          struct efs_buffer *body)
{
    if (body->error || body->length > UINT16_MAX - OLD_ALIGNMENT)
        r->block.error = body->error ? body->error : -E2BIG;
    size_t at = append_message(r, (struct efs_h5_message){.type = type, .length = body->length},
                               body->data);
    efs_buffer_free(body);
    return at;
}

uint64_t efs_h5_new_block_bytes(const struct efs_h5_rewrite *r)
{
    return r->block.length + seal_bytes(&r->header);
}

uint64_t efs_h5_first_block_bytes(const struct efs_h5_rewrite *r)
{
    return r->header.prefix_bytes + r->header.first_block_bytes + seal_bytes(&r->header);
}

int efs_h5_append_first_block(struct efs_h5_job *job, const struct efs_h5_rewrite *r,
                              uint64_t address)
{
    const struct efs_h5_header *h = &r->header;
    size_t length = efs_h5_first_block_bytes(r), count = r->message_count + 1;
    uint8_t *block = calloc(1, length);
    if (!block)
        return -ENOMEM;
    memcpy(block, h->prefix, h->prefix_bytes);
    struct efs_h5_message m = {.type = EFS_H5_CONTINUATION, .length = continuation_bytes(job, h)};
    uint8_t *at = store_prefix(h, block + h->prefix_bytes, m);
    efs_h5_store(at, address, job->super.address_bytes);
    efs_h5_store(at + job->super.address_bytes, efs_h5_new_block_bytes(r), job->super.length_bytes);
    at += m.length;
    /* Too little for a message may be left over, but not after a NIL. */
    for (const uint8_t *end = block + length - seal_bytes(h);
         (size_t)(end - at) >= h->message_prefix_bytes; count++) {
        size_t room = end - at - h->message_prefix_bytes;
        m = (struct efs_h5_message){.length = room > UINT16_MAX ? MOST_NIL_BYTES : room};
        at = store_prefix(h, at, m) + m.length;
    }
    if (h->version == 1)
        efs_h5_store(block + 2, efs_min(count, UINT16_MAX), 2);
    else
        efs_h5_seal(block, length);
    int rc = efs_builder_literal(job->builder, block, length);
    free(block);
    return rc;
}

int efs_h5_append_new_block(struct efs_h5_job *job, struct efs_h5_rewrite *r)
{
    efs_h5_append_number(&r->block, 0, seal_bytes(&r->header));
    int rc = r->block.error;
    if (rc == 0 && r->header.version == 2)
        efs_h5_seal(r->block.data, r->block.length);
    if (rc == 0)
        rc = efs_builder_literal(job->builder, r->block.data, r->block.length);
    efs_buffer_free(&r->block);
    return rc;
}
