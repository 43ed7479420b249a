/* A growing byte string with a ceiling. */
#include "cache/util/buffer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int make_room(struct efs_buffer *b, size_t more)
{
    if (b->error)
        return b->error;
    if (more > b->limit - b->length)
        return b->error = -E2BIG;
    size_t needed = b->length + more + 1;
    if (needed <= b->capacity)
        return 0;
    size_t capacity = efs_max(needed, efs_min(efs_max(b->capacity * 2, 128), b->limit));
    char *data = realloc(b->data, capacity);
    if (!data)
        return b->error = -ENOMEM;
    b->data = data;
    b->capacity = capacity;
    return 0;
}

int efs_buffer_append(struct efs_buffer *b, const void *bytes, size_t length)
{
    if (make_room(b, length) != 0)
        return b->error;
    if (length)
        memcpy(b->data + b->length, bytes, length);
    b->length += length;
    b->data[b->length] = '\0';
    return 0;
}

int efs_buffer_printf(struct efs_buffer *b, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (make_room(b, length) != 0)
        return b->error;
    va_start(arguments, format);
    vsnprintf(b->data + b->length, length + 1, format, arguments);
    va_end(arguments);
    b->length += length;
    return 0;
}

void efs_buffer_clear(struct efs_buffer *b)
{
    b->length = 0;
    b->error = 0;
    if (b->data)
        b->data[0] = '\0';
}

void efs_buffer_free(struct efs_buffer *b)
{
    free(b->data);
    *b = (struct efs_buffer){.limit = b->limit};
}
