/* The loops have fixed lengths and restrict pointers, so that compilers vectorise them at -O2. */
#include "cache/format/filter_transpose.h"

#include <endian.h>

#define LANES 16
#define TILE_WORDS 128
#define TILE_ELEMENTS (8 * TILE_WORDS)
#define TILE_PLANES 8

/* Returns how many elements it has done. */
static inline __attribute__((always_inline)) size_t weave(uint8_t *restrict to,
                                                          const uint8_t *restrict from,
                                                          size_t from_step, size_t planes,
                                                          size_t count)
{
    size_t done = 0;
    for (; done + LANES <= count; done += LANES, to += LANES * planes, from += LANES)
        for (size_t i = 0; i < LANES; i++)
#pragma GCC unroll 8
            for (size_t p = 0; p < planes; p++)
                to[i * planes + p] = from[p * from_step + i];
    return done;
}

#ifdef __x86_64__
/* Weaving three planes takes a byte shuffle, which not every x86-64 has. */
static __attribute__((target("ssse3"))) size_t
weave_three(uint8_t *restrict to, const uint8_t *restrict from, size_t from_step, size_t count)
{
    return weave(to, from, from_step, 3, count);
}
#endif

static size_t weave_usual(uint8_t *restrict to, const uint8_t *restrict from, size_t from_step,
                          size_t planes, size_t count)
{
    switch (planes) {
    case 1:
        return weave(to, from, from_step, 1, count);
    case 2:
        return weave(to, from, from_step, 2, count);
    case 3:
#ifdef __x86_64__
        if (__builtin_cpu_supports("ssse3"))
            return weave_three(to, from, from_step, count);
#endif
        return weave(to, from, from_step, 3, count);
    case 4:
        return weave(to, from, from_step, 4, count);
    case 8:
        return weave(to, from, from_step, 8, count);
    default:
        return 0;
    }
}

void efs_transpose_bytes(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step,
                         size_t planes, size_t count)
{
    size_t done = to_step == planes ? weave_usual(to, from, from_step, planes, count) : 0;
    /* In tiles, so that what one plane has begun is still in the cache for the next. */
    for (; done < count; done += TILE_WORDS) {
        size_t end = efs_min(done + TILE_WORDS, count);
        for (size_t p = 0; p < planes; p++)
            for (size_t i = done; i < end; i++)
                to[i * to_step + p] = from[p * from_step + i];
    }
}

/* Exchanges the bits under `mask` with those `distance` above them. */
static inline uint64_t exchange(uint64_t word, uint64_t mask, unsigned distance)
{
    uint64_t differing = (word ^ word >> distance) & mask;
    return word ^ differing ^ differing << distance;
}

/* Mirrors each word, as 8 by 8 bits, in its diagonal: within squares of 2, then of 4, then of 8. */
static void mirror_squares(uint64_t *words, size_t count)
{
    for (size_t done = 0; done < count; done += LANES, words += LANES)
        for (size_t i = 0; i < LANES; i++) {
            uint64_t word = exchange(le64toh(words[i]), UINT64_C(0x00AA00AA00AA00AA), 7);
            word = exchange(word, UINT64_C(0x0000CCCC0000CCCC), 14);
            words[i] = htole64(exchange(word, UINT64_C(0x00000000F0F0F0F0), 28));
        }
}

void efs_transpose_bits(uint8_t *to, const uint8_t *from, size_t element_bytes, size_t count)
{
    uint64_t tile[TILE_PLANES][TILE_WORDS] = {0};
    size_t plane_bytes = count / 8;
    for (size_t done = 0; done < plane_bytes; done += TILE_WORDS) {
        size_t words = efs_min(plane_bytes - done, TILE_WORDS);
        for (size_t byte = 0; byte < element_bytes; byte += TILE_PLANES) {
            size_t planes = efs_min(element_bytes - byte, TILE_PLANES);
            for (size_t p = 0; p < planes; p++) {
                efs_transpose_bytes((uint8_t *)tile[p], 8, from + (byte + p) * count + done,
                                    plane_bytes, 8, words);
                mirror_squares(tile[p], words);
            }
            efs_transpose_bytes(to + 8 * done * element_bytes + byte, element_bytes,
                                (const uint8_t *)tile, TILE_ELEMENTS, planes, 8 * words);
        }
    }
}
