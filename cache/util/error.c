/* Formats error texts. */
#include "cache/util/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "cache/util/text.h"

void efs_error_set(struct efs_error *err, int code, const char *format, ...)
{
    if (!err)
        return;
    char raw[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    err->code = code;
    efs_text_printable(err->text, sizeof err->text, raw);
}
