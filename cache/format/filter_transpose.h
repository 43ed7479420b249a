/* Puts bytes and bits that were stored in planes back in the order of their elements. */
#ifndef EFS_FORMAT_FILTER_TRANSPOSE_H
#define EFS_FORMAT_FILTER_TRANSPOSE_H

#include "cache/util/base.h"

/* to[i * to_step + p] = from[p * from_step + i], for each p < planes and i < count. */
void efs_transpose_bytes(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step,
                         size_t planes, size_t count);

/* `from` holds a plane for each bit of an element, from the lowest of the first byte. `count`, of
 * elements, is a multiple of 8. */
void efs_transpose_bits(uint8_t *to, const uint8_t *from, size_t element_bytes, size_t count);

#endif
