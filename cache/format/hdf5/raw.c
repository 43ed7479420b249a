/* Reading the container's own structures: fields, checksums, blocks and the superblock. */
#include "cache/format/hdf5/raw.h"

#include <stdlib.h>
#include <string.h>

#define MAX_BLOCK_BYTES (256 * EFS_MIB)
#define MAX_FILE_BYTES (UINT64_C(1) << 60)
#define LEAST_USER_BLOCK_BYTES 512

const uint8_t *efs_h5_take_bytes(struct efs_h5_cursor *c, uint64_t length)
{
    if (length > c->left || !c->at) {
        *c = (struct efs_h5_cursor){.overrun = true};
        return NULL;
    }
    c->at += length;
    c->left -= length;
    return c->at - length;
}

uint64_t efs_h5_take(struct efs_h5_cursor *c, size_t width)
{
    const uint8_t *bytes = efs_h5_take_bytes(c, width);
    uint64_t value = 0;
    for (size_t i = bytes ? width : 0; i-- > 0;)
        value = value << 8 | bytes[i];
    return value;
}

uint64_t efs_h5_take_address(const struct efs_h5_job *job, struct efs_h5_cursor *c)
{
    uint64_t address = efs_h5_take(c, job->super.address_bytes);
    if (address == UINT64_MAX >> (64 - 8 * job->super.address_bytes))
        return EFS_H5_NOWHERE;
    /* Still past the end of any file, but safe to add to. */
    return efs_min(address, 2 * MAX_FILE_BYTES);
}

void efs_h5_store(uint8_t *at, uint64_t value, size_t width)
{
    for (size_t i = 0; i < width; i++, value >>= 8)
        at[i] = (uint8_t)value;
}

void efs_h5_append_number(struct efs_buffer *b, uint64_t value, size_t width)
{
    uint8_t bytes[sizeof value];
    efs_h5_store(bytes, value, width);
    efs_buffer_append(b, bytes, width);
}

static uint32_t rotate(uint32_t word, unsigned bits)
{
    return word << bits | word >> (32 - bits);
}

/* Jenkins's lookup3, which the format prescribes and libhdf5 keeps private. */
uint32_t efs_h5_checksum(const void *bytes, size_t length)
{
    static const unsigned mixing[] = {4, 6, 8, 16, 19, 4}, ending[] = {14, 11, 25, 16, 4, 14, 24};
    uint32_t start = 0xdeadbeef + (uint32_t)length, state[3] = {start, start, start};
    struct efs_h5_cursor c = {.at = bytes, .left = length};
    while (c.left > 0) {
        for (unsigned i = 0; i < 3; i++)
            state[i] += (uint32_t)efs_h5_take(&c, efs_min(c.left, 4));
        for (unsigned i = 0; c.left > 0 && i < EFS_COUNT(mixing); i++) {
            uint32_t *before = &state[(i + 2) % 3];
            state[i % 3] = (state[i % 3] - *before) ^ rotate(*before, mixing[i]);
            *before += state[(i + 1) % 3];
        }
    }
    for (unsigned i = 0; length > 0 && i < EFS_COUNT(ending); i++) {
        uint32_t before = state[(i + 1) % 3];
        state[(i + 2) % 3] = (state[(i + 2) % 3] ^ before) - rotate(before, ending[i]);
    }
    return state[2];
}

void efs_h5_seal(void *bytes, size_t length)
{
    length -= EFS_H5_CHECKSUM_BYTES;
    efs_h5_store((uint8_t *)bytes + length, efs_h5_checksum(bytes, length), EFS_H5_CHECKSUM_BYTES);
}

static bool is_width(unsigned bytes)
{
    return bytes == 2 || bytes == 4 || bytes == 8;
}

static int parse_superblock(struct efs_h5_job *job, struct efs_h5_cursor c, struct efs_error *err)
{
    struct efs_h5_superblock *super = &job->super;
    efs_h5_take_bytes(&c, 8);
    super->version = efs_h5_take(&c, 1);
    bool old = super->version < 2;
    efs_h5_take_bytes(&c, old ? 4 : 0);
    super->address_bytes = efs_h5_take(&c, 1);
    super->length_bytes = efs_h5_take(&c, 1);
    if (super->version > 3 || !is_width(super->address_bytes) || !is_width(super->length_bytes))
        return efs_h5_damaged(err, "superblock");
    efs_h5_take_bytes(&c, old ? 9 + 4 * super->version : 1);
    uint64_t base = efs_h5_take(&c, super->address_bytes);
    efs_h5_take_bytes(&c, super->address_bytes);
    super->end_at = c.overrun ? 0 : c.at - super->bytes;
    /* The stored base is stale if a user block was put before the file afterwards. */
    super->end_bytes = efs_h5_take(&c, super->address_bytes) - base + job->user_block_bytes;
    efs_h5_take_bytes(&c, old ? 0 : super->address_bytes + EFS_H5_CHECKSUM_BYTES);
    if (c.overrun || super->end_bytes > MAX_FILE_BYTES)
        return efs_h5_damaged(err, "superblock");
    super->length = c.at - super->bytes;
    return 0;
}

int efs_h5_read_superblock(struct efs_h5_job *job, struct efs_error *err)
{
    struct efs_reader *reader = job->reader;
    for (uint64_t at = 0; at < job->size_bytes; at = efs_max(2 * at, LEAST_USER_BLOCK_BYTES)) {
        uint8_t *bytes = job->super.bytes;
        size_t length = efs_min(sizeof job->super.bytes, job->size_bytes - at);
        if (reader->read(reader, job->object, at, length, bytes, err) < 0)
            return -EBADMSG;
        if (length >= 8 && memcmp(bytes, "\211HDF\r\n\032\n", 8) == 0) {
            job->user_block_bytes = at;
            return parse_superblock(job, (struct efs_h5_cursor){.at = bytes, .left = length}, err);
        }
    }
    return efs_fail(err, -EBADMSG, "it has no HDF5 signature; check that it is an HDF5 file");
}

void efs_h5_expect(struct efs_h5_job *job, uint64_t address, uint64_t length)
{
    if (address < job->size_bytes)
        job->reader->expect(job->reader, job->object, job->user_block_bytes + address, length);
}

int efs_h5_read_block(struct efs_h5_job *job, struct efs_h5_block block, struct efs_h5_cursor *out,
                      struct efs_error *err)
{
    static uint8_t *bytes;
    static size_t capacity;
    uint64_t room = efs_less(job->super.end_bytes - job->user_block_bytes, block.address);
    size_t head = block.signature ? EFS_H5_SIGNATURE_BYTES : 0;
    size_t tail = block.sealed ? EFS_H5_CHECKSUM_BYTES : 0;
    if (block.length > efs_min(room, MAX_BLOCK_BYTES) || block.length < efs_max(head + tail, 1))
        return efs_h5_damaged(err, block.what);
    if (block.length > capacity) {
        free(bytes);
        bytes = malloc(block.length);
        capacity = bytes ? block.length : 0;
    }
    if (!bytes)
        return efs_h5_no_memory(err);
    if (job->reader->read(job->reader, job->object, job->user_block_bytes + block.address,
                          block.length, bytes, NULL) < 0)
        return efs_fail(err, -EBADMSG, "the file is cut short before its %s ends; copy it again",
                        block.what);
    struct efs_h5_cursor sum = {.at = bytes + block.length - tail, .left = tail};
    if ((block.signature && memcmp(bytes, block.signature, head) != 0) ||
        (tail && efs_h5_take(&sum, tail) != efs_h5_checksum(bytes, block.length - tail)))
        return efs_h5_damaged(err, block.what);
    *out = (struct efs_h5_cursor){.at = bytes + head, .left = block.length - head - tail};
    return 0;
}
