/* Reads a tar's checksums, numbers and pax records. */
#include "cache/format/tar_header.h"

#include <string.h>

_Static_assert(sizeof(struct efs_tar_header) == EFS_TAR_BLOCK_BYTES, "a header is one block");
_Static_assert(sizeof(struct efs_tar_more_runs) == EFS_TAR_BLOCK_BYTES, "and so are more runs");

/* Far above any usable path, so that the builder sees that a longer one is too long, and low
 * enough that a global path cannot make every member dear. */
#define MAX_TEXT_BYTES 8192

void efs_tar_overrides_init(struct efs_tar_overrides *o, size_t limit_bytes)
{
    struct efs_buffer text = {.limit = MAX_TEXT_BYTES};
    *o = (struct efs_tar_overrides){
        .path = text, .link = text, .sparse_path = text, .runs = {.limit = limit_bytes}};
}

void efs_tar_overrides_clear(struct efs_tar_overrides *o)
{
    efs_buffer_clear(&o->path);
    efs_buffer_clear(&o->link);
    efs_buffer_clear(&o->sparse_path);
    efs_buffer_clear(&o->runs);
    o->size = o->mtime_s = o->real_size = o->sparse_major = (struct efs_tar_number){0};
}

void efs_tar_overrides_free(struct efs_tar_overrides *o)
{
    efs_buffer_free(&o->path);
    efs_buffer_free(&o->link);
    efs_buffer_free(&o->sparse_path);
    efs_buffer_free(&o->runs);
}

/* Two's complement, big-endian, after the bit that marks it. */
static bool read_base_256(const uint8_t *field, size_t length, int64_t *value)
{
    *value = (field[0] & 0x3f) - (field[0] & 0x40);
    for (size_t i = 1; i < length; i++) {
        if (__builtin_mul_overflow(*value, 256, value))
            return false;
        *value += field[i];
    }
    return true;
}

bool efs_tar_field(const char *field, size_t length, int64_t *value)
{
    if (field[0] & 0x80)
        return read_base_256((const uint8_t *)field, length, value);
    size_t i = 0;
    while (i < length && field[i] == ' ')
        i++;
    for (*value = 0; i < length && field[i] >= '0' && field[i] <= '7'; i++)
        *value = *value * 8 + (field[i] - '0');
    return i == length || field[i] == ' ' || field[i] == '\0';
}

bool efs_tar_is_header(const void *block)
{
    const struct efs_tar_header *h = block;
    const uint8_t *bytes = block;
    int64_t stated;
    if (!efs_tar_field(h->checksum, sizeof h->checksum, &stated))
        return false;
    int sum = 0, high_bytes = 0;
    for (size_t i = 0; i < sizeof *h; i++) {
        sum += bytes[i];
        high_bytes += bytes[i] >> 7;
    }
    for (size_t i = 0; i < sizeof h->checksum; i++)
        sum += ' ' - (uint8_t)h->checksum[i];
    /* Some old tars added signed bytes. */
    return stated > 0 && (stated == sum || stated == sum - 256 * high_bytes);
}

bool efs_tar_decimal(const char **text, int64_t *value)
{
    const char *start = *text;
    for (*value = 0; **text >= '0' && **text <= '9'; ++*text)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, **text - '0', value))
            return false;
    return *text != start;
}

int efs_tar_set_text(struct efs_buffer *to, const char *text)
{
    efs_buffer_clear(to);
    return efs_buffer_append(to, text, strnlen(text, to->limit));
}

int efs_tar_add_runs(struct efs_tar_overrides *o, const struct efs_tar_run_fields *runs,
                     size_t count)
{
    for (size_t i = 0; i < count && runs[i].length[0] != '\0'; i++) {
        int64_t pair[2];
        if (!efs_tar_field(runs[i].offset, sizeof runs[i].offset, &pair[0]) ||
            !efs_tar_field(runs[i].length, sizeof runs[i].length, &pair[1]))
            return -EBADMSG;
        efs_buffer_append(&o->runs, pair, sizeof pair);
    }
    return o->runs.error;
}

static int set_number(struct efs_tar_number *to, const char *text)
{
    to->given = text[0] != '\0';
    return !to->given || (efs_tar_decimal(&text, &to->value) && *text == '\0') ? 0 : -EBADMSG;
}

/* The fraction is dropped. A bad time is no reason to refuse the data. */
static int set_time(struct efs_tar_number *to, const char *text)
{
    bool negative = text[0] == '-';
    text += negative;
    to->given = efs_tar_decimal(&text, &to->value);
    if (to->given && negative)
        to->value = -to->value;
    return 0;
}

static int add_list(struct efs_buffer *runs, const char *text)
{
    while (*text) {
        int64_t value;
        if (!efs_tar_decimal(&text, &value))
            return -EBADMSG;
        efs_buffer_append(runs, &value, sizeof value);
        text += *text == ',';
    }
    return runs->error;
}

static int take_sparse_record(struct efs_tar_overrides *o, const char *key, const char *value)
{
    if (strcmp(key, "name") == 0)
        return efs_tar_set_text(&o->sparse_path, value);
    if (strcmp(key, "size") == 0 || strcmp(key, "realsize") == 0)
        return set_number(&o->real_size, value);
    if (strcmp(key, "major") == 0)
        return set_number(&o->sparse_major, value);
    /* Format 0.0 alternates the first two, and 0.1 has one list. */
    if (strcmp(key, "offset") == 0 || strcmp(key, "numbytes") == 0 || strcmp(key, "map") == 0)
        return add_list(&o->runs, value);
    return 0;
}

static int take_record(struct efs_tar_overrides *o, const char *key, const char *value)
{
    static const char sparse[] = "GNU.sparse.";
    if (strcmp(key, "path") == 0)
        return efs_tar_set_text(&o->path, value);
    if (strcmp(key, "linkpath") == 0)
        return efs_tar_set_text(&o->link, value);
    if (strcmp(key, "size") == 0)
        return set_number(&o->size, value);
    if (strcmp(key, "mtime") == 0)
        return set_time(&o->mtime_s, value);
    if (strncmp(key, sparse, sizeof sparse - 1) == 0)
        return take_sparse_record(o, key + sizeof sparse - 1, value);
    return 0;
}

/* A record is "LENGTH KEY=VALUE\n", and LENGTH counts all of it. */
int efs_tar_read_pax(struct efs_tar_overrides *o, char *records, size_t length)
{
    const char *end = records + length;
    for (char *at = records; at < end && *at != '\0';) {
        const char *space = at;
        int64_t bytes;
        if (!efs_tar_decimal(&space, &bytes) || *space != ' ' || bytes > end - at ||
            bytes <= space - at || at[bytes - 1] != '\n')
            return -EBADMSG;
        at[bytes - 1] = '\0';
        char *equals = strchr(at, '=');
        if (!equals)
            return -EBADMSG;
        *equals = '\0';
        int rc = take_record(o, space + 1, equals + 1);
        if (rc < 0)
            return rc;
        at += bytes;
    }
    return 0;
}
