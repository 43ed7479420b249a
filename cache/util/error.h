/* An errno and its explanation, travelling together to the edge that reports them. */
#ifndef EFS_UTIL_ERROR_H
#define EFS_UTIL_ERROR_H

#include <errno.h>

#include "cache/util/base.h"

struct efs_error {
    int code;       /* 0 or a negative errno */
    char text[508]; /* "what happened; what to do", without secrets */
};

/* Fills *err, which may be NULL. Control characters in the text become \xNN, so names from a
 * server are safe on a terminal. An over-long text loses its middle and keeps its remedy. The
 * arguments may include err->text. */
void efs_error_set(struct efs_error *err, int code, const char *format, ...) EFS_PRINTF(3, 4);

/* efs_error_set() as an expression whose value is `code`. */
#define efs_fail(err, code, ...)                                                                   \
    ({                                                                                             \
        int efs_fail_code = (code);                                                                \
        efs_error_set((err), efs_fail_code, __VA_ARGS__);                                          \
        efs_fail_code;                                                                             \
    })

#define EFS_NO_MEMORY_TEXT "out of memory; lower --memory"
#define efs_fail_memory(err) efs_fail((err), -ENOMEM, EFS_NO_MEMORY_TEXT)

#endif
