/* The builder's contents: texts, extents, views and notes, and their layout as an index. */
#include "cache/format/builder.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cache/format/builder_state.h"
#include "cache/util/clock.h"
#include "cache/util/text.h"

#define MAX_NOTES 20
#define MAX_INDEX_BYTES (UINT32_MAX - 64)

static const char zeros[sizeof(struct efs_index_header)];

int efs_builder_append(struct efs_builder *b, struct efs_buffer *to, const void *bytes,
                       size_t length)
{
    if (b->error)
        return b->error;
    if (length > b->limit_bytes - b->used_bytes)
        return b->error = -E2BIG;
    b->used_bytes += length;
    return b->error = efs_buffer_append(to, bytes, length);
}

struct efs_index_text efs_builder_text(struct efs_builder *b, const void *bytes, size_t length)
{
    struct efs_index_text text = {(uint32_t)b->texts.length, (uint32_t)length};
    if (length == 0 || efs_builder_append(b, &b->texts, bytes, length) < 0 ||
        efs_builder_append(b, &b->texts, zeros, 1) < 0)
        return (struct efs_index_text){0};
    return text;
}

static void align(struct efs_builder *b)
{
    efs_builder_append(b, &b->texts, zeros, -b->texts.length % 8);
}

static struct efs_index_text add_numbers(struct efs_builder *b, const void *bytes, size_t length)
{
    if (length)
        align(b);
    return efs_builder_text(b, bytes, length);
}

struct efs_builder *efs_builder_new(uint64_t limit_bytes, unsigned levels_above)
{
    struct efs_builder *b = calloc(1, sizeof *b);
    if (!b)
        return NULL;
    b->limit_bytes = efs_min(limit_bytes, MAX_INDEX_BYTES);
    b->levels_above = levels_above;
    b->texts = b->extents = b->views = b->payload = b->notes = b->nodes =
        (struct efs_buffer){.limit = b->limit_bytes};
    if (getrandom(&b->seed, sizeof b->seed, GRND_NONBLOCK) < 0)
        b->seed = efs_now_us();
    struct efs_index_entry root = {.kind = EFS_ENTRY_DIRECTORY};
    efs_builder_append(b, &b->texts, zeros, sizeof(struct efs_index_header));
    efs_builder_append(b, &b->nodes, &root, sizeof root);
    return b;
}

void efs_builder_free(struct efs_builder *b)
{
    if (!b)
        return;
    efs_buffer_free(&b->texts);
    efs_buffer_free(&b->extents);
    efs_buffer_free(&b->views);
    efs_buffer_free(&b->payload);
    efs_buffer_free(&b->notes);
    efs_buffer_free(&b->nodes);
    free(b->slots);
    free(b);
}

bool efs_builder_failed(const struct efs_builder *b)
{
    return b->error != 0;
}

int efs_builder_file(struct efs_builder *b, const char *path, int64_t mtime_s)
{
    b->latest = efs_builder_place(b, path, EFS_ENTRY_FILE, mtime_s);
    return b->error;
}

int efs_builder_rows(struct efs_builder *b, const char *path, const struct efs_rows_plan *rows)
{
    b->latest = efs_builder_place(b, path, EFS_ENTRY_ROWS, 0);
    if (!b->latest)
        return b->error;
    if (rows->count > EFS_INDEX_MAX_ROWS)
        return b->error = -E2BIG;
    struct efs_index_rows made = {
        .count = rows->count, .row_bytes = rows->row_bytes, .digits = rows->digits};
    snprintf(made.suffix, sizeof made.suffix, "%s", rows->suffix ? rows->suffix : "");
    made.header = efs_builder_text(b, rows->header, rows->header_bytes);
    if (rows->numbers)
        made.numbers = add_numbers(b, rows->numbers, rows->count * sizeof *rows->numbers);
    efs_builder_node(b, b->latest)->text = add_numbers(b, &made, sizeof made);
    return b->error;
}

/* The entry that is to get `length` more bytes, or NULL if there is nothing to do. */
static struct efs_index_entry *taker(struct efs_builder *b, uint64_t length)
{
    if (b->error || !b->latest || length == 0)
        return NULL;
    struct efs_index_entry *e = efs_builder_node(b, b->latest);
    if (length > EFS_INDEX_MAX_FILE_BYTES - e->size_bytes) {
        b->error = -E2BIG;
        return NULL;
    }
    return e;
}

static bool continues(const struct efs_index_extent *last, const struct efs_index_extent *next)
{
    if (last->kind != next->kind || last->number != next->number || next->kind == EFS_EXTENT_FAULT)
        return false;
    return next->kind == EFS_EXTENT_ZEROS ||
           last->offset + (next->file_offset - last->file_offset) == next->offset;
}

static int add_extent(struct efs_builder *b, enum efs_index_extent_kind kind, uint32_t number,
                      uint64_t offset, uint64_t length)
{
    struct efs_index_entry *e = taker(b, length);
    if (!e)
        return b->error;
    struct efs_index_extent next = {e->size_bytes, offset, kind, number};
    const struct efs_index_extent *all = (const void *)b->extents.data;
    size_t count = b->extents.length / sizeof next;
    e->size_bytes += length;
    if (e->count > 0 && continues(&all[count - 1], &next))
        return 0;
    if (e->count++ == 0)
        e->first = (uint32_t)count;
    return efs_builder_append(b, &b->extents, &next, sizeof next);
}

int efs_builder_container_bytes(struct efs_builder *b, uint64_t offset, uint64_t length)
{
    return add_extent(b, EFS_EXTENT_CONTAINER, 0, offset, length);
}

int efs_builder_view_bytes(struct efs_builder *b, uint32_t view, uint64_t offset, uint64_t length)
{
    return add_extent(b, EFS_EXTENT_VIEW, view, offset, length);
}

int efs_builder_literal(struct efs_builder *b, const void *bytes, size_t length)
{
    uint64_t at = b->texts.length;
    if (taker(b, length))
        efs_builder_append(b, &b->texts, bytes, length);
    return add_extent(b, EFS_EXTENT_LITERAL, 0, at, length);
}

int efs_builder_zeros(struct efs_builder *b, uint64_t length)
{
    return add_extent(b, EFS_EXTENT_ZEROS, 0, 0, length);
}

/* A message as it is shown: one printable line, no longer than an error's. */
static struct efs_error format_line(const char *format, va_list arguments)
{
    char raw[4 * (EFS_INDEX_MAX_PATH + 1)];
    struct efs_error line = {0};
    vsnprintf(raw, sizeof raw, format, arguments);
    efs_text_printable(line.text, sizeof line.text, raw);
    return line;
}

int efs_builder_fault(struct efs_builder *b, uint64_t length, const char *format, ...)
{
    if (!taker(b, length))
        return b->error;
    va_list arguments;
    va_start(arguments, format);
    struct efs_error line = format_line(format, arguments);
    va_end(arguments);
    struct efs_index_text text = efs_builder_text(b, line.text, strlen(line.text));
    return add_extent(b, EFS_EXTENT_FAULT, 0, text.at, length);
}

int efs_builder_view(struct efs_builder *b, const struct efs_view_plan *view, uint32_t *number)
{
    struct efs_index_view made = {.size_bytes = view->size_bytes,
                                  .period_bytes = view->period_bytes,
                                  .band_bytes = view->band_bytes,
                                  .codec = view->codec,
                                  .flags = view->flags};
    made.parameters = add_numbers(b, view->parameters, view->parameter_bytes);
    if (view->table)
        made.table = efs_builder_text(b, view->table, strlen(view->table));
    /* Last, so that the file that comes next can share its name. */
    made.name = efs_builder_text(b, view->name, strlen(view->name));
    *number = (uint32_t)(b->views.length / sizeof made);
    return efs_builder_append(b, &b->views, &made, sizeof made);
}

int efs_builder_payload(struct efs_builder *b, const void *bytes, size_t length)
{
    return efs_builder_append(b, &b->payload, bytes, length);
}

static void add_note(struct efs_builder *b, const char *line)
{
    efs_builder_append(b, &b->notes, line, strlen(line));
    efs_builder_append(b, &b->notes, "\n", 1);
}

void efs_builder_note(struct efs_builder *b, const char *format, ...)
{
    if (b->note_count++ >= MAX_NOTES)
        return;
    va_list arguments;
    va_start(arguments, format);
    struct efs_error line = format_line(format, arguments);
    va_end(arguments);
    add_note(b, line.text);
}

void efs_builder_label_fault(struct efs_builder *b, const char *format, ...)
{
    if (b->label_fault.length)
        return;
    va_list arguments;
    va_start(arguments, format);
    struct efs_error line = format_line(format, arguments);
    va_end(arguments);
    b->label_fault = efs_builder_text(b, line.text, strlen(line.text));
}

/* Frees each buffer once it is copied, which is what keeps the peak within twice the limit. */
static struct efs_index_text move_to_texts(struct efs_builder *b, struct efs_buffer *from)
{
    b->used_bytes -= from->length;
    struct efs_index_text text = add_numbers(b, from->data, from->length);
    efs_buffer_free(from);
    return text;
}

static struct efs_index_array move_array(struct efs_builder *b, struct efs_buffer *from,
                                         size_t element_bytes)
{
    struct efs_index_text text = move_to_texts(b, from);
    return (struct efs_index_array){text.at, (uint32_t)(text.length / element_bytes)};
}

static void lay_out(struct efs_builder *b)
{
    if (b->note_count > MAX_NOTES) {
        char line[48];
        snprintf(line, sizeof line, "and %" PRIu64 " more notes", b->note_count - MAX_NOTES);
        add_note(b, line);
    }
    struct efs_index_header h = {
        .magic = EFS_INDEX_MAGIC, .format = EFS_INDEX_FORMAT, .label_fault = b->label_fault};
    h.notes = move_to_texts(b, &b->notes);
    h.payload = move_to_texts(b, &b->payload);
    h.views = move_array(b, &b->views, sizeof(struct efs_index_view));
    h.extents = move_array(b, &b->extents, sizeof(struct efs_index_extent));
    align(b);
    h.entries.at = (uint32_t)b->texts.length;
    h.entries.count = efs_builder_write_tree(b);
    if (efs_builder_append(b, &b->texts, zeros, 1) < 0)
        return;
    h.length = (uint32_t)b->texts.length;
    memcpy(b->texts.data, &h, sizeof h);
}

int efs_builder_finish(struct efs_builder *b, void **bytes, size_t *length, struct efs_error *err)
{
    if (!b->error)
        lay_out(b);
    if (b->error == -E2BIG && b->limit_bytes == MAX_INDEX_BYTES)
        return efs_fail(err, -E2BIG, "its index would take more than 4 GiB; split the file");
    if (b->error == -E2BIG)
        return efs_fail(err, -E2BIG,
                        "its index would take more than %s, the share of --memory that one may "
                        "have; raise --memory",
                        efs_text_bytes(b->limit_bytes).text);
    if (b->error)
        return efs_fail_memory(err);
    void *fitted = realloc(b->texts.data, b->texts.length);
    *bytes = fitted ? fitted : b->texts.data;
    *length = b->texts.length;
    b->texts = (struct efs_buffer){0};
    return 0;
}
