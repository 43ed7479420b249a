/* Conversions between text and values. */
#include "cache/util/text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    ESCAPE_LENGTH = 4
};

/* The length of the printable UTF-8 character at `s`, or 0 if there is none. */
static size_t printable_length(const unsigned char *s)
{
    if (s[0] < 0x80)
        return s[0] >= 0x20 && s[0] != 0x7f;
    if (s[0] < 0xc2 || s[0] > 0xf4)
        return 0;
    size_t length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    uint32_t point = s[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((s[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (s[i] & 0x3f);
    }
    static const uint32_t lowest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < lowest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

static size_t shown_length(const unsigned char *s)
{
    size_t total = 0;
    while (*s) {
        size_t length = printable_length(s);
        total += length ? length : ESCAPE_LENGTH;
        s += length ? length : 1;
    }
    return total;
}

void efs_text_printable(char *out, size_t capacity, const char *text)
{
    static const char gap[] = "...";
    const unsigned char *s = (const unsigned char *)text;
    size_t left = shown_length(s), used = 0;
    bool must_cut = left >= capacity;
    while (*s) {
        if (must_cut && used >= capacity / 3) {
            memcpy(out + used, gap, sizeof gap);
            used += sizeof gap - 1;
            must_cut = false;
        }
        size_t length = printable_length(s);
        size_t shown = length ? length : ESCAPE_LENGTH;
        if (must_cut || used + left < capacity) {
            if (length)
                memcpy(out + used, s, length);
            else
                snprintf(out + used, ESCAPE_LENGTH + 1, "\\x%02x", *s);
            used += shown;
        }
        left -= shown;
        s += length ? length : 1;
    }
    out[used] = '\0';
}

struct unit {
    const char *name;
    uint64_t factor;
};

/* Not strtod(), which also takes signs, exponents, hexadecimal and the locale's decimal mark. */
static bool read_quantity(const char *text, const struct unit *units, size_t count, uint64_t *out)
{
    long double digits = 0, divisor = 1;
    if (!isdigit((unsigned char)*text))
        return false;
    for (; isdigit((unsigned char)*text); text++)
        digits = digits * 10 + (*text - '0');
    if (*text == '.' && isdigit((unsigned char)text[1])) {
        for (text++; isdigit((unsigned char)*text); text++) {
            digits = digits * 10 + (*text - '0');
            divisor *= 10;
        }
    }
    text += strspn(text, " ");
    for (size_t i = 0; i < count; i++) {
        long double value = digits * units[i].factor / divisor;
        if (strcasecmp(text, units[i].name) == 0 && value < 0x1p62L) {
            *out = (uint64_t)value;
            return true;
        }
    }
    return false;
}

bool efs_text_to_bytes(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {"", 1},
        {"B", 1},
        {"K", EFS_KIB},
        {"KB", EFS_KIB},
        {"KiB", EFS_KIB},
        {"M", EFS_MIB},
        {"MB", EFS_MIB},
        {"MiB", EFS_MIB},
        {"G", EFS_GIB},
        {"GB", EFS_GIB},
        {"GiB", EFS_GIB},
        {"T", EFS_GIB << 10},
        {"TB", EFS_GIB << 10},
        {"TiB", EFS_GIB << 10},
    };
    return read_quantity(text, units, EFS_COUNT(units), bytes);
}

bool efs_text_to_ms(const char *text, uint64_t *ms)
{
    static const struct unit units[] = {
        {"ms", 1}, {"", 1000}, {"s", 1000}, {"m", 60000}, {"min", 60000}, {"h", 3600000},
    };
    return read_quantity(text, units, EFS_COUNT(units), ms);
}

struct efs_short_text efs_text_bytes(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct efs_short_text out;
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit ? 1 : 0, value, names[unit]);
    return out;
}
