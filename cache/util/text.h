/* Conversions between text and values: sizes, times, and names made safe to show. */
#ifndef EFS_UTIL_TEXT_H
#define EFS_UTIL_TEXT_H

#include "cache/util/base.h"

/* Copies `text` as valid UTF-8 without control characters; other bytes become \xNN. If the result
 * does not fit `capacity` (at least 32), its middle is replaced by "...". */
void efs_text_printable(char *out, size_t capacity, const char *text);

/* Reads "4096", "512M", "1.5G" or "10GiB", in powers of 1024 and any letter case. */
bool efs_text_to_bytes(const char *text, uint64_t *bytes);

/* Reads "500ms", "30s", "5m" or "2h". A bare number is seconds. */
bool efs_text_to_ms(const char *text, uint64_t *ms);

/* "39.1 KiB". Returned by value, so efs_text_bytes(n).text can be a printf argument. */
struct efs_short_text {
    char text[24];
};
struct efs_short_text efs_text_bytes(uint64_t bytes);

#endif
