/* The HDF5 filters in the writer's direction, written to be plain rather than fast. */
#ifndef EFS_TESTS_FILTER_FIXTURE_H
#define EFS_TESTS_FILTER_FIXTURE_H

#include "tests/unit/scratch.h"

#include <blosc.h>
#include <lz4.h>
#include <lzf.h>
#include <zlib.h>
#include <zstd.h>

#include "cache/format/filter.h"

struct bytes {
    uint8_t *data;
    size_t length;
};

/* Exactly as long as it says, so that the sanitizer sees a step past the end. */
static inline uint8_t *allocate(size_t length)
{
    uint8_t *data = malloc(efs_max(length, 1));
    if (!data)
        abort();
    return memset(data, 0xA5, length);
}

static inline uint64_t below(uint64_t *seed, uint64_t bound)
{
    return next_random(seed) % efs_max(bound, 1);
}

/* Stretches of noise, of one value and of a ramp, so that compressors find some matches. */
static inline void fill_mixed(uint8_t *into, size_t length, uint64_t *seed)
{
    for (size_t at = 0, run; at < length; at += run) {
        run = efs_min(1 + below(seed, 60), length - at);
        uint64_t kind = below(seed, 3), start = next_random(seed);
        for (size_t i = 0; i < run; i++)
            into[at + i] = kind == 2 ? next_random(seed) : start + kind * i;
    }
}

static inline uint8_t *put_big_endian(uint8_t *at, uint64_t number, size_t width)
{
    while (width-- > 0)
        *at++ = number >> 8 * width;
    return at;
}

static inline size_t apply_shuffle(size_t element_bytes, struct bytes in, uint8_t *out)
{
    size_t count = in.length / element_bytes;
    memcpy(out, in.data, in.length);
    for (size_t i = 0; i < count * element_bytes; i++)
        out[i % element_bytes * count + i / element_bytes] = in.data[i];
    return in.length;
}

static inline size_t apply_fletcher32(struct bytes in, uint8_t *out)
{
    uint32_t low = 0, high = 0;
    for (size_t i = 0; i < in.length; i += 2) {
        low += in.data[i] << 8 | (i + 1 < in.length ? in.data[i + 1] : 0);
        low -= low > 65535 ? 65535 : 0;
        high += low;
        high -= high > 65535 ? 65535 : 0;
    }
    memcpy(out, in.data, in.length);
    memcpy(out + in.length, (uint8_t[]){low, low >> 8, high, high >> 8}, 4);
    return in.length + 4;
}

static inline size_t apply_lz4(size_t block_bytes, struct bytes in, uint8_t *out)
{
    uint8_t *at = put_big_endian(put_big_endian(out, in.length, 8), block_bytes, 4);
    for (size_t done = 0; done < in.length; done += block_bytes) {
        int length = efs_min(block_bytes, in.length - done);
        int made = LZ4_compress_default((char *)in.data + done, (char *)at + 4, length, length - 1);
        if (made == 0)
            memcpy(at + 4, in.data + done, made = length);
        at = put_big_endian(at, made, 4) + made;
    }
    return at - out;
}

static inline size_t apply_bitshuffle(const struct efs_filter *f, struct bytes in, uint8_t *out)
{
    size_t size = f->values[2], codec = f->values[4], done = 0;
    size_t block = f->values[3] ? f->values[3] : efs_max(8192 / size / 8 * 8, 128);
    if (in.length % size != 0)
        return 0;
    uint8_t *at = codec ? put_big_endian(put_big_endian(out, in.length, 8), block * size, 4) : out;
    for (size_t count; (count = efs_min(block, (in.length - done) / size / 8 * 8)) > 0;) {
        size_t length = count * size, made = length;
        uint8_t *planes = memset(allocate(length), 0, length);
        for (size_t i = 0; i < count; i++)
            for (size_t bit = 0; bit < 8 * size; bit++)
                planes[(bit * count + i) / 8] |= (in.data[done + i * size + bit / 8] >> bit % 8 & 1)
                                                 << i % 8;
        if (codec == 0)
            memcpy(at, planes, length);
        else if (codec == 2)
            made = LZ4_compress_default((char *)planes, (char *)at + 4, length, 2 * length + 99);
        else
            made = ZSTD_compress(at + 4, 2 * length + 99, planes, length, 1);
        at = (codec ? put_big_endian(at, made, 4) : at) + made;
        done += length;
        free(planes);
    }
    memcpy(at, in.data + done, in.length - done);
    return at - out + in.length - done;
}

static inline size_t apply_into(const struct efs_filter *f, struct bytes in, uint8_t *out,
                                size_t capacity)
{
    switch (f->id) {
    case EFS_FILTER_DEFLATE:
        return compress2(out, &capacity, in.data, in.length, f->values[0]) == Z_OK ? capacity : 0;
    case EFS_FILTER_SHUFFLE:
        return apply_shuffle(f->values[0], in, out);
    case EFS_FILTER_FLETCHER32:
        return apply_fletcher32(in, out);
    case EFS_FILTER_LZF:
        return lzf_compress(in.data, in.length, out, in.length);
    case EFS_FILTER_BLOSC:
        return blosc_compress_ctx(1, f->values[5], f->values[2], in.length, in.data, out, capacity,
                                  f->values[6] ? "lz4" : "blosclz", 0, 1);
    case EFS_FILTER_LZ4:
        return apply_lz4(f->values[0], in, out);
    case EFS_FILTER_BITSHUFFLE:
        return apply_bitshuffle(f, in, out);
    default:
        return ZSTD_compress(out, capacity, in.data, in.length, 1);
    }
}

/* Replaces *bytes; or returns false where a writer would skip the filter. */
static inline bool apply_filter(const struct efs_filter *f, struct bytes *bytes)
{
    size_t capacity = 4 * bytes->length + 200;
    uint8_t *out = allocate(capacity);
    size_t length = apply_into(f, *bytes, out, capacity);
    if (length > 0) {
        free(bytes->data);
        *bytes = (struct bytes){memcpy(allocate(length), out, length), length};
    }
    free(out);
    return length > 0;
}

static inline struct efs_filter random_filter(uint64_t *seed, uint32_t element_bytes)
{
    static const uint32_t codecs[] = {0, 2, 3};
    uint32_t a = below(seed, 3), b = below(seed, 2), c = below(seed, 300);
    const struct efs_filter filters[] = {
        {EFS_FILTER_DEFLATE, 1, {a}},
        {EFS_FILTER_SHUFFLE, 1, {element_bytes}},
        {EFS_FILTER_FLETCHER32, 0, {0}},
        {EFS_FILTER_LZF, 0, {0}},
        {EFS_FILTER_BLOSC, 7, {2, 2, element_bytes, 0, 1, a, b}},
        {EFS_FILTER_LZ4, 1, {b ? 1 << 30 : 16 + c}},
        {EFS_FILTER_BITSHUFFLE, 5, {0, 4, element_bytes, b ? 0 : 64 + 8 * c, codecs[a]}},
        {EFS_FILTER_ZSTD, 0, {0}},
    };
    return filters[below(seed, EFS_COUNT(filters))];
}

#endif
