/* Finishing a builder, and looking at the index that results. */
#ifndef EFS_TESTS_INDEX_FIXTURE_H
#define EFS_TESTS_INDEX_FIXTURE_H

#include "tests/unit/scratch.h"

#include <inttypes.h>

#include "cache/format/builder.h"
#include "cache/util/buffer.h"

static inline const struct efs_index_entry *look_up(const struct efs_index *index, const char *path)
{
    const struct efs_index_entry *e = index->entries;
    while (e && *path) {
        size_t length = strcspn(path, "/");
        const struct efs_index_entry *parent = e;
        e = NULL;
        for (uint32_t i = 0; parent->kind == EFS_ENTRY_DIRECTORY && i < parent->count; i++) {
            const struct efs_index_entry *child = &index->entries[parent->first + i];
            if (child->name.length == length &&
                memcmp(efs_index_at(index, child->name), path, length) == 0)
                e = child;
        }
        path += length + (path[length] == '/');
    }
    return e;
}

static inline uint64_t extent_length(const struct efs_index *index, const struct efs_index_entry *e,
                                     uint32_t i)
{
    const struct efs_index_extent *x = &index->extents[e->first + i];
    return (i + 1 < e->count ? x[1].file_offset : e->size_bytes) - x->file_offset;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static inline void list_into(struct efs_buffer *out, const struct efs_index *index,
                             const struct efs_index_entry *directory)
{
    for (uint32_t i = 0; i < directory->count; i++) {
        const struct efs_index_entry *e = &index->entries[directory->first + i];
        efs_buffer_printf(out, "%s%s", i ? " " : "", efs_index_at(index, e->name));
        if (e->kind == EFS_ENTRY_DIRECTORY) {
            efs_buffer_printf(out, "(");
            list_into(out, index, e);
            efs_buffer_printf(out, ")");
        } else if (e->kind == EFS_ENTRY_FILE || e->kind == EFS_ENTRY_ROWS) {
            efs_buffer_printf(out, ":%" PRIu64, e->size_bytes);
        } else {
            efs_buffer_printf(out, ">%s", efs_index_at(index, e->text));
        }
    }
}

/* The tree as "directory(file:SIZE link>TARGET)", valid until the next call. */
static inline const char *listing(const struct efs_index *index)
{
    static struct efs_buffer text = {.limit = 64 * EFS_MIB};
    efs_buffer_clear(&text);
    efs_buffer_append(&text, "", 0);
    list_into(&text, index, index->entries);
    assert_int_equal(text.error, 0);
    return text.data;
}

static inline const char *notes(const struct efs_index *index)
{
    return efs_index_at(index, index->notes);
}

/* Changes a few bytes, preferring values that lie on limits. */
static inline void mutate(void *bytes, size_t length, uint64_t *random)
{
    static const uint8_t edges[] = {0, 1, 0x7f, 0x80, 0xff, '/', '.', '7', ' ', '\n'};
    for (uint64_t n = 1 + next_random(random) % 3; n > 0; n--) {
        uint64_t draw = next_random(random);
        size_t at = next_random(random) % length;
        uint8_t *b = (uint8_t *)bytes + at;
        if (draw % 4 == 0)
            *b ^= 1 << (draw >> 8) % 8;
        else if (draw % 4 == 1)
            *b += draw & 4 ? 1 : -1;
        else
            memset(b, edges[(draw >> 8) % EFS_COUNT(edges)],
                   efs_min(1 << (draw >> 16) % 4, length - at));
    }
}

#endif
