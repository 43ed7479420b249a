/* What objects, rows and labels are called in the tree. */
#include "cache/format/hdf5/names.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    HASH_DIGITS = 16,
    KEPT_BYTES = 200, /* of a name that gets a hash */
    LONGEST_STEM = NAME_MAX - (sizeof EFS_H5_ATTRIBUTES - 1),
};

static bool ends_with(const char *name, size_t length, const char *ending)
{
    size_t size = strlen(ending);
    return length >= size && memcmp(name + length - size, ending, size) == 0;
}

/* Such a name is changed too, so that a changed one meets no other. */
static bool looks_hashed(const char *name, size_t length)
{
    for (size_t i = 0; i + HASH_DIGITS < length; i++) {
        if (name[i] == '~' && strspn(name + i + 1, "0123456789abcdef") >= HASH_DIGITS)
            return true;
    }
    return false;
}

static bool may_exist(hid_t location, const char *path, size_t length)
{
    char *absolute = NULL;
    if (location < 0 || asprintf(&absolute, "/%.*s", (int)length, path) < 0)
        return true;
    bool exists = H5Lexists(location, absolute, H5P_DEFAULT) != 0;
    free(absolute);
    return exists;
}

/* Whether the name, which lies within `path`, could be that of one of a neighbour's files. */
static bool clashes(hid_t location, const char *path, const char *name, size_t length)
{
    /* "a.attrs" could become "a.attrs.json". */
    static const char *const endings[] = {EFS_H5_NPY,       EFS_H5_JSON,     EFS_H5_TEXT,
                                          EFS_H5_BINARY,    EFS_H5_BY_LABEL, ".attrs",
                                          EFS_H5_ATTRIBUTES};
    for (size_t i = 0; i < EFS_COUNT(endings); i++) {
        if (!ends_with(name, length, endings[i]))
            continue;
        size_t stem = length - strlen(endings[i]);
        if (stem == 0 || may_exist(location, path, (size_t)(name - path) + stem))
            return true;
    }
    return false;
}

/* Shortens what `out` holds from `start`, and appends the mark and a hash of the whole name. */
static void add_hash(struct efs_buffer *out, size_t start, const char *mark, const char *name,
                     size_t length)
{
    if (out->error)
        return;
    if (out->length > start + KEPT_BYTES) {
        out->length = start + KEPT_BYTES;
        while (out->length > start && (out->data[out->length] & 0xc0) == 0x80)
            out->length--; /* to the start of a UTF-8 character */
    }
    efs_buffer_printf(out, "%s%016" PRIx64, mark, (uint64_t)XXH3_64bits(name, length));
}

void efs_h5_name_path(struct efs_buffer *out, hid_t location, const char *path)
{
    const char *separator = "";
    efs_buffer_append(out, "", 0);
    for (const char *name = path; *name;) {
        size_t length = strcspn(name, "/");
        if (length > 1 || (length == 1 && *name != '.')) {
            efs_buffer_append(out, separator, strlen(separator));
            separator = "/";
            size_t start = out->length;
            efs_buffer_append(out, name, efs_min(length, NAME_MAX));
            if (length > LONGEST_STEM || (length == 2 && ends_with(name, length, "..")) ||
                looks_hashed(name, length) || clashes(location, path, name, length))
                add_hash(out, start, "~", name, length);
        }
        name += length + (name[length] == '/');
    }
}

void efs_h5_name_link(struct efs_buffer *out, const char *from, const char *to)
{
    size_t shared = 0;
    for (size_t i = 0; from[i] && from[i] == to[i]; i++) {
        if (from[i] == '/')
            shared = i + 1;
    }
    for (const char *at = from + shared; *at; at++) {
        if (*at == '/')
            efs_buffer_printf(out, "../");
    }
    efs_buffer_printf(out, "%s", to[shared] ? to + shared : ".");
}

unsigned efs_h5_name_digits(uint64_t count)
{
    unsigned digits = 1;
    for (uint64_t last = efs_less(count, 1); last >= 10; last /= 10)
        digits++;
    return digits;
}

void efs_h5_name_element(struct efs_buffer *out, const struct efs_h5_shape *shape, uint64_t number)
{
    uint64_t indices[H5S_MAX_RANK];
    for (int i = shape->rank; i-- > 0; number /= shape->dims[i])
        indices[i] = number % shape->dims[i];
    for (int i = 0; i < shape->rank; i++)
        efs_buffer_printf(out, "%s%0*" PRIu64, i ? "_" : "",
                          (int)efs_h5_name_digits(shape->dims[i]), indices[i]);
}

void efs_h5_name_label(struct efs_buffer *out, const char *label, size_t length)
{
    size_t start = out->length;
    bool only_dots = length <= 2 && memcmp(label, "..", length) == 0;
    if (length == 0)
        efs_buffer_printf(out, "%%");
    for (size_t i = 0; i < length && out->length - start <= NAME_MAX; i++) {
        unsigned char c = label[i];
        if (only_dots || c == '/' || c == '%' || c < 0x20 || c == 0x7f)
            efs_buffer_printf(out, "%%%02X", c);
        else
            efs_buffer_append(out, &c, 1);
    }
    if (out->length - start > NAME_MAX)
        add_hash(out, start, "%~", label, length);
}

const char *efs_h5_name_image(const void *bytes, size_t length)
{
    if (length >= 3 && memcmp(bytes, "\xff\xd8\xff", 3) == 0)
        return ".jpg";
    if (length >= 8 && memcmp(bytes, "\x89PNG\r\n\x1a\n", 8) == 0)
        return ".png";
    if (length < EFS_H5_MAGIC_BYTES)
        return NULL;
    const char *text = bytes;
    if (memcmp(text, "RIFF", 4) == 0 && memcmp(text + 8, "WEBP", 4) == 0)
        return ".webp";
    if (memcmp(text, "II*\0", 4) == 0 || memcmp(text, "MM\0*", 4) == 0)
        return ".tif";
    if (memcmp(text, "BM", 2) == 0 && memcmp(text + 6, "\0\0\0\0", 4) == 0)
        return ".bmp";
    return NULL;
}
