/* The framing of each filter. Libraries do the decompressing. */
#include "cache/format/filter.h"

#include <blosc.h>
#include <libdeflate.h>
#include <limits.h>
#include <lz4.h>
#include <lzf.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "cache/format/filter_transpose.h"
#include "cache/util/text.h"

/* Blosc and bitshuffle work in blocks, which take memory beside the caller's. Writers choose 8 KiB
 * to 1 MiB unless they are told otherwise. */
#define LARGEST_BLOCK_BYTES (8 * EFS_MIB)
#define BLOCKS_HEADER_BYTES 12
#define FLETCHER_RUN_BYTES (64 * EFS_KIB)

enum {
    BITSHUFFLE_ELEMENT_AT = 2,
    BITSHUFFLE_BLOCK_AT = 3,
    BITSHUFFLE_CODEC_AT = 4
};
enum {
    BITSHUFFLE_PLAIN = 0,
    BITSHUFFLE_LZ4 = 2,
    BITSHUFFLE_ZSTD = 3
};

static uint32_t value(const struct efs_filter *filter, unsigned at)
{
    return at < filter->value_count ? filter->values[at] : 0;
}

static int invalid(const char *name, struct efs_error *err)
{
    return efs_fail(err, -EBADMSG, "its %s stream is invalid or cut short", name);
}

static int too_long(struct efs_error *err)
{
    return efs_fail(err, -ENOSPC, "it decodes to more bytes than it should");
}

static int set_length(struct efs_filter_job *job, uint64_t length, struct efs_error *err)
{
    if (length > job->capacity)
        return too_long(err);
    job->out_bytes = length;
    return 0;
}

static int check_block(const char *name, uint64_t bytes, struct efs_error *err)
{
    if (bytes <= LARGEST_BLOCK_BYTES)
        return 0;
    return efs_fail(err, -ENOTSUP, "its %s blocks take %s, and the limit is %s", name,
                    efs_text_bytes(bytes).text, efs_text_bytes(LARGEST_BLOCK_BYTES).text);
}

static int undo_deflate(struct efs_filter_tools *tools, struct efs_filter_job *job,
                        struct efs_error *err)
{
    if (!tools->deflate && !(tools->deflate = libdeflate_alloc_decompressor()))
        return efs_fail_memory(err);
    enum libdeflate_result result = libdeflate_zlib_decompress(
        tools->deflate, job->in, job->in_bytes, job->out, job->capacity, &job->out_bytes);
    if (result == LIBDEFLATE_INSUFFICIENT_SPACE)
        return too_long(err);
    return result == LIBDEFLATE_SUCCESS ? 0 : invalid("deflate", err);
}

static int undo_shuffle(size_t element_bytes, struct efs_filter_job *job, struct efs_error *err)
{
    int rc = set_length(job, job->in_bytes, err);
    if (rc < 0)
        return rc;
    size_t count = job->in_bytes / element_bytes, whole_bytes = count * element_bytes;
    efs_transpose_bytes(job->out, element_bytes, job->in, count, element_bytes, count);
    memcpy(job->out + whole_bytes, job->in + whole_bytes, job->in_bytes - whole_bytes);
    return 0;
}

/* Not a remainder: a multiple of 65,535 other than 0 stays 65,535. */
static uint64_t fold(uint64_t sum)
{
    while (sum > 0xFFFF)
        sum = (sum & 0xFFFF) + (sum >> 16);
    return sum;
}

static uint32_t fletcher32(const uint8_t *bytes, size_t length)
{
    uint64_t low = 0, high = 0;
    for (size_t at = 0; at < length;) {
        size_t end = efs_min(at + FLETCHER_RUN_BYTES, length);
        for (; at + 1 < end; at += 2)
            high += low += bytes[at] << 8 | bytes[at + 1];
        if (at < end)
            high += low += bytes[at++] << 8;
        low = fold(low);
        high = fold(high);
    }
    return (uint32_t)(high << 16 | low);
}

static int undo_fletcher32(struct efs_filter_job *job, struct efs_error *err)
{
    if (job->in_bytes < EFS_FLETCHER32_BYTES)
        return invalid("fletcher32", err);
    size_t length = job->in_bytes - EFS_FLETCHER32_BYTES;
    const uint8_t *tail = job->in + length;
    uint32_t stored = tail[0] | tail[1] << 8 | tail[2] << 16 | (uint32_t)tail[3] << 24;
    /* HDF5 before 1.6.3 wrote this on little-endian machines. */
    uint32_t swapped = (stored & 0x00FF00FF) << 8 | (stored >> 8 & 0x00FF00FF);
    uint32_t sum = fletcher32(job->in, length);
    if (sum != stored && sum != swapped)
        return efs_fail(err, -EBADMSG, "its fletcher32 checksum does not match");
    int rc = set_length(job, length, err);
    if (rc == 0 && job->out)
        memcpy(job->out, job->in, length);
    return rc;
}

static int undo_lzf(struct efs_filter_job *job, struct efs_error *err)
{
    if (job->in_bytes == 0 || job->in_bytes > UINT_MAX)
        return invalid("lzf", err);
    errno = 0;
    job->out_bytes =
        lzf_decompress(job->in, job->in_bytes, job->out, efs_min(job->capacity, UINT_MAX));
    if (job->out_bytes > 0)
        return 0;
    return errno == E2BIG ? too_long(err) : invalid("lzf", err);
}

static int undo_zstd(struct efs_filter_tools *tools, struct efs_filter_job *job,
                     struct efs_error *err)
{
    if (!tools->zstd && !(tools->zstd = ZSTD_createDCtx()))
        return efs_fail_memory(err);
    size_t made = ZSTD_decompressDCtx(tools->zstd, job->out, job->capacity, job->in, job->in_bytes);
    if (ZSTD_getErrorCode(made) == ZSTD_error_dstSize_tooSmall)
        return too_long(err);
    return ZSTD_isError(made) ? invalid("zstd", err) : set_length(job, made, err);
}

static int undo_blosc(struct efs_filter_job *job, struct efs_error *err)
{
    size_t plain_bytes, packed_bytes, block_bytes;
    if (job->in_bytes < BLOSC_MIN_HEADER_LENGTH)
        return invalid("blosc", err);
    blosc_cbuffer_sizes(job->in, &plain_bytes, &packed_bytes, &block_bytes);
    if (packed_bytes > job->in_bytes ||
        blosc_cbuffer_validate(job->in, packed_bytes, &plain_bytes) < 0)
        return invalid("blosc", err);
    int rc = set_length(job, plain_bytes, err);
    if (rc == 0)
        rc = check_block("blosc", block_bytes, err);
    if (rc == 0 && blosc_decompress_ctx(job->in, job->out, plain_bytes, 1) != (int)plain_bytes)
        rc = invalid("blosc", err);
    return rc;
}

/* The lz4 and bitshuffle filters share a framing: the plain length and a block's, and then each
 * block after its stored length. */
struct blocks {
    const uint8_t *at;
    size_t left_bytes;
};

static const uint8_t *take(struct blocks *b, size_t length)
{
    if (length > b->left_bytes)
        return NULL;
    b->at += length;
    b->left_bytes -= length;
    return b->at - length;
}

static uint64_t big_endian(const uint8_t *bytes, size_t width)
{
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | bytes[i];
    return number;
}

static bool take_header(struct blocks *b, uint64_t *plain_bytes, uint64_t *block_bytes)
{
    const uint8_t *header = take(b, BLOCKS_HEADER_BYTES);
    if (!header)
        return false;
    *plain_bytes = big_endian(header, 8);
    *block_bytes = big_endian(header + 8, 4);
    return true;
}

static const uint8_t *take_block(struct blocks *b, size_t *length)
{
    const uint8_t *prefix = take(b, 4);
    *length = prefix ? big_endian(prefix, 4) : 0;
    return prefix ? take(b, *length) : NULL;
}

static bool expand_lz4(const uint8_t *in, size_t in_bytes, uint8_t *out, size_t length)
{
    return in_bytes <= INT_MAX && length <= INT_MAX &&
           LZ4_decompress_safe((const char *)in, (char *)out, in_bytes, length) == (int)length;
}

static int undo_lz4(struct efs_filter_job *job, struct efs_error *err)
{
    struct blocks blocks = {job->in, job->in_bytes};
    uint64_t plain_bytes, block_bytes;
    if (!take_header(&blocks, &plain_bytes, &block_bytes) || block_bytes == 0)
        return invalid("lz4", err);
    int rc = set_length(job, plain_bytes, err);
    for (uint64_t done = 0; rc == 0 && done < plain_bytes; done += block_bytes) {
        size_t length = efs_min(block_bytes, plain_bytes - done), stored_bytes;
        const uint8_t *stored = take_block(&blocks, &stored_bytes);
        if (stored && stored_bytes == length)
            memcpy(job->out + done, stored, length);
        else if (!stored || !expand_lz4(stored, stored_bytes, job->out + done, length))
            rc = invalid("lz4", err);
    }
    return rc;
}

static int grow_block(struct efs_filter_tools *tools, size_t length, struct efs_error *err)
{
    if (length <= tools->block_bytes)
        return 0;
    int rc = check_block("bitshuffle", length, err);
    if (rc < 0)
        return rc;
    free(tools->block);
    tools->block = malloc(length);
    tools->block_bytes = tools->block ? length : 0;
    return tools->block ? 0 : efs_fail_memory(err);
}

/* Gives the next `length` bytes of bit planes. */
static int take_planes(struct efs_filter_tools *tools, uint32_t codec, struct blocks *blocks,
                       size_t length, const uint8_t **planes, struct efs_error *err)
{
    if (codec == BITSHUFFLE_PLAIN) {
        *planes = take(blocks, length);
        return *planes ? 0 : invalid("bitshuffle", err);
    }
    int rc = grow_block(tools, length, err);
    if (rc < 0)
        return rc;
    struct efs_filter_job block = {.out = tools->block, .capacity = length};
    block.in = take_block(blocks, &block.in_bytes);
    *planes = block.out;
    if (block.in && codec == BITSHUFFLE_LZ4 &&
        expand_lz4(block.in, block.in_bytes, block.out, length))
        return 0;
    if (block.in && codec == BITSHUFFLE_ZSTD)
        rc = undo_zstd(tools, &block, err);
    if (rc == -ENOMEM || (rc == 0 && block.out_bytes == length))
        return rc;
    return invalid("bitshuffle", err);
}

static int undo_bitshuffle(struct efs_filter_tools *tools, const struct efs_filter *filter,
                           struct efs_filter_job *job, struct efs_error *err)
{
    struct blocks blocks = {job->in, job->in_bytes};
    uint32_t codec = value(filter, BITSHUFFLE_CODEC_AT);
    uint64_t element_bytes = value(filter, BITSHUFFLE_ELEMENT_AT), plain_bytes = job->in_bytes;
    uint64_t block_bytes = value(filter, BITSHUFFLE_BLOCK_AT) * element_bytes;
    if (codec != BITSHUFFLE_PLAIN && !take_header(&blocks, &plain_bytes, &block_bytes))
        return invalid("bitshuffle", err);
    uint64_t per_block = block_bytes / element_bytes;
    if (per_block == 0)
        per_block = efs_max(8 * EFS_KIB / element_bytes / 8 * 8, 128);
    if (per_block % 8 != 0 || plain_bytes % element_bytes != 0)
        return invalid("bitshuffle", err);
    int rc = set_length(job, plain_bytes, err);
    if (rc < 0)
        return rc;

    /* Elements go in eights, and those left over are stored as they are. */
    uint64_t in_blocks = plain_bytes / element_bytes / 8 * 8;
    for (uint64_t done = 0; done < in_blocks; done += per_block) {
        uint64_t count = efs_min(per_block, in_blocks - done);
        const uint8_t *planes;
        rc = take_planes(tools, codec, &blocks, count * element_bytes, &planes, err);
        if (rc < 0)
            return rc;
        efs_transpose_bits(job->out + done * element_bytes, planes, element_bytes, count);
    }
    size_t rest_bytes = plain_bytes - in_blocks * element_bytes;
    const uint8_t *rest = take(&blocks, rest_bytes);
    if (!rest)
        return invalid("bitshuffle", err);
    memcpy(job->out + plain_bytes - rest_bytes, rest, rest_bytes);
    return 0;
}

bool efs_filter_known(const struct efs_filter *filter)
{
    uint32_t codec = value(filter, BITSHUFFLE_CODEC_AT);
    switch (filter->id) {
    case EFS_FILTER_SHUFFLE:
        return value(filter, 0) > 0;
    case EFS_FILTER_BITSHUFFLE:
        return value(filter, BITSHUFFLE_ELEMENT_AT) > 0 &&
               (codec == BITSHUFFLE_PLAIN || codec == BITSHUFFLE_LZ4 || codec == BITSHUFFLE_ZSTD);
    default:
        return filter->id == EFS_FILTER_FLETCHER32 || efs_filter_compresses(filter);
    }
}

bool efs_filter_compresses(const struct efs_filter *filter)
{
    switch (filter->id) {
    case EFS_FILTER_DEFLATE:
    case EFS_FILTER_LZF:
    case EFS_FILTER_BLOSC:
    case EFS_FILTER_LZ4:
    case EFS_FILTER_ZSTD:
        return true;
    case EFS_FILTER_BITSHUFFLE:
        return value(filter, BITSHUFFLE_CODEC_AT) != BITSHUFFLE_PLAIN;
    default:
        return false;
    }
}

int efs_filter_undo(struct efs_filter_tools *tools, const struct efs_filter *filter,
                    struct efs_filter_job *job, struct efs_error *err)
{
    switch (efs_filter_known(filter) ? filter->id : 0) {
    case EFS_FILTER_DEFLATE:
        return undo_deflate(tools, job, err);
    case EFS_FILTER_SHUFFLE:
        return undo_shuffle(filter->values[0], job, err);
    case EFS_FILTER_FLETCHER32:
        return undo_fletcher32(job, err);
    case EFS_FILTER_LZF:
        return undo_lzf(job, err);
    case EFS_FILTER_BLOSC:
        return undo_blosc(job, err);
    case EFS_FILTER_LZ4:
        return undo_lz4(job, err);
    case EFS_FILTER_BITSHUFFLE:
        return undo_bitshuffle(tools, filter, job, err);
    case EFS_FILTER_ZSTD:
        return undo_zstd(tools, job, err);
    default:
        return efs_fail(err, -ENOTSUP, "its filter %u is unknown, or has unknown settings",
                        filter->id);
    }
}

void efs_filter_free_tools(struct efs_filter_tools *tools)
{
    libdeflate_free_decompressor(tools->deflate);
    ZSTD_freeDCtx(tools->zstd);
    free(tools->block);
    *tools = (struct efs_filter_tools){0};
}
