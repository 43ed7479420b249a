/* Monotonic time, in microseconds. */
#ifndef EFS_UTIL_CLOCK_H
#define EFS_UTIL_CLOCK_H

#include <stdint.h>
#include <time.h>

#define EFS_MS UINT64_C(1000)
#define EFS_SECOND (1000 * EFS_MS)

static inline uint64_t efs_now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * EFS_SECOND + (uint64_t)now.tv_nsec / 1000;
}

/* For pthread_cond_clockwait(..., CLOCK_MONOTONIC, ...) and nanosleep(). */
static inline struct timespec efs_timespec(uint64_t us)
{
    return (struct timespec){.tv_sec = (time_t)(us / EFS_SECOND),
                             .tv_nsec = (long)(us % EFS_SECOND * 1000)};
}

#endif
