/* Turns the name in a zip's entry into a path. */
#include <limits.h>
#include <string.h>

#include "cache/format/zip_records.h"

/* The upper half of code page 437, which the format prescribes for names that are not UTF-8. */
static const uint16_t code_page_437[128] = {
    0x00c7, 0x00fc, 0x00e9, 0x00e2, 0x00e4, 0x00e0, 0x00e5, 0x00e7, 0x00ea, 0x00eb, 0x00e8, 0x00ef,
    0x00ee, 0x00ec, 0x00c4, 0x00c5, 0x00c9, 0x00e6, 0x00c6, 0x00f4, 0x00f6, 0x00f2, 0x00fb, 0x00f9,
    0x00ff, 0x00d6, 0x00dc, 0x00a2, 0x00a3, 0x00a5, 0x20a7, 0x0192, 0x00e1, 0x00ed, 0x00f3, 0x00fa,
    0x00f1, 0x00d1, 0x00aa, 0x00ba, 0x00bf, 0x2310, 0x00ac, 0x00bd, 0x00bc, 0x00a1, 0x00ab, 0x00bb,
    0x2591, 0x2592, 0x2593, 0x2502, 0x2524, 0x2561, 0x2562, 0x2556, 0x2555, 0x2563, 0x2551, 0x2557,
    0x255d, 0x255c, 0x255b, 0x2510, 0x2514, 0x2534, 0x252c, 0x251c, 0x2500, 0x253c, 0x255e, 0x255f,
    0x255a, 0x2554, 0x2569, 0x2566, 0x2560, 0x2550, 0x256c, 0x2567, 0x2568, 0x2564, 0x2565, 0x2559,
    0x2558, 0x2552, 0x2553, 0x256b, 0x256a, 0x2518, 0x250c, 0x2588, 0x2584, 0x258c, 0x2590, 0x2580,
    0x03b1, 0x00df, 0x0393, 0x03c0, 0x03a3, 0x03c3, 0x00b5, 0x03c4, 0x03a6, 0x0398, 0x03a9, 0x03b4,
    0x221e, 0x03c6, 0x03b5, 0x2229, 0x2261, 0x00b1, 0x2265, 0x2264, 0x2320, 0x2321, 0x00f7, 0x2248,
    0x00b0, 0x2219, 0x00b7, 0x221a, 0x207f, 0x00b2, 0x25a0, 0x00a0,
};

static bool is_utf8(const uint8_t *name, size_t length)
{
    static const uint32_t lowest[] = {[1] = 0x80, [2] = 0x800, [3] = 0x10000};
    for (size_t at = 0; at < length;) {
        uint8_t first = name[at++];
        if (first < 0x80)
            continue;
        size_t more = first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3;
        if (first < 0xc0 || first > 0xf4 || more > length - at)
            return false;
        uint32_t point = first & (0x3fU >> more);
        for (size_t i = 0; i < more; i++, at++) {
            if ((name[at] & 0xc0) != 0x80)
                return false;
            point = point << 6 | (name[at] & 0x3f);
        }
        if (point < lowest[more] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
            return false;
    }
    return true;
}

static char *put_from_437(char *out, uint8_t byte)
{
    uint16_t point = code_page_437[byte - 0x80];
    if (point < 0x800) {
        *out++ = (char)(0xc0 | point >> 6);
    } else {
        *out++ = (char)(0xe0 | point >> 12);
        *out++ = (char)(0x80 | (point >> 6 & 0x3f));
    }
    *out++ = (char)(0x80 | (point & 0x3f));
    return out;
}

/* Writes one component. It keeps its own bytes if it would grow too long for a file's name. */
static char *put_name(char *out, const uint8_t *name, size_t length, bool from_437)
{
    char *end = out;
    for (size_t i = 0; from_437 && i < length; i++) {
        if (name[i] < 0x80)
            *end++ = (char)name[i];
        else
            end = put_from_437(end, name[i]);
    }
    return from_437 && end - out <= NAME_MAX ? end : mempcpy(out, name, length);
}

bool efs_zip_path(const struct efs_zip_entry *entry, char *path)
{
    const uint8_t *name = entry->unicode_name ? entry->unicode_name : entry->name;
    size_t length = entry->unicode_name ? entry->unicode_name_bytes : entry->name_bytes;
    bool declared = entry->utf8 || entry->unicode_name;
    bool from_437 = !declared && !is_utf8(name, length);
    bool backslashes = entry->from_windows && !memchr(name, '/', length);
    size_t start = 0;
    for (size_t i = 0; i < length; i++) {
        /* In Shift-JIS, GBK and Big5 a backslash can be the second byte of a character. */
        bool on_its_own = declared || i == 0 || name[i - 1] < 0x80;
        if (name[i] == '/' || (name[i] == '\\' && backslashes && on_its_own)) {
            path = put_name(path, name + start, i - start, from_437);
            *path++ = '/';
            start = i + 1;
        }
    }
    *put_name(path, name + start, length - start, from_437) = '\0';
    return !memchr(name, '\0', length);
}
