/* A growing byte string with a ceiling. */
#ifndef EFS_UTIL_BUFFER_H
#define EFS_UTIL_BUFFER_H

#include "cache/util/base.h"

/* Start from {.limit = N}. After a successful append `data` is NUL-terminated. A failure sticks in
 * `error` and later appends do nothing, so a run of appends needs one check at its end. */
struct efs_buffer {
    char *data;
    size_t length, capacity, limit;
    int error; /* 0, -ENOMEM, or -E2BIG past the limit */
};

/* Both return b->error. */
int efs_buffer_append(struct efs_buffer *b, const void *bytes, size_t length);
int efs_buffer_printf(struct efs_buffer *b, const char *format, ...) EFS_PRINTF(2, 3);

/* Empties the buffer and forgets its error; efs_buffer_free() also gives the memory back. */
void efs_buffer_clear(struct efs_buffer *b);
void efs_buffer_free(struct efs_buffer *b);

#endif
