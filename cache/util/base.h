/* Small macros that every module uses. */
#ifndef EFS_UTIL_BASE_H
#define EFS_UTIL_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EFS_KIB UINT64_C(1024)
#define EFS_MIB (1024 * EFS_KIB)
#define EFS_GIB (1024 * EFS_MIB)

#define EFS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define EFS_QUOTE(token) #token
#define EFS_TEXT_OF(macro) EFS_QUOTE(macro)
#define EFS_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* The struct of `type` whose `member` is at `pointer`. */
#define efs_container(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t efs_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t efs_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, or 0 if that would be negative. */
static inline uint64_t efs_less(uint64_t a, uint64_t b)
{
    return a - efs_min(a, b);
}

static inline uint64_t efs_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static inline uint64_t efs_clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return efs_min(efs_max(value, low), high);
}

#endif
