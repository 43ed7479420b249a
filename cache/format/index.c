/* Checks the bytes of an index, in time proportional to their number. */
#include "cache/format/index.h"

#include <stdlib.h>
#include <string.h>

#include "cache/format/index_layout.h"

struct check {
    struct efs_index *index;
    uint64_t container_bytes;
    unsigned levels_above;
    uint16_t *depths;     /* of each entry; 0 until it has a parent */
    uint32_t *run_counts; /* for an extent that begins a file, how many that file has */
    /* Entries could share one long text, so the bytes that are scanned are counted down. */
    uint64_t allowance_bytes;
};

static bool within(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

static bool good_text(const struct efs_index *index, struct efs_index_text text)
{
    uint64_t end = (uint64_t)text.at + text.length;
    return end < index->length && index->bytes[end] == '\0';
}

static bool good_numbers(const struct efs_index *index, struct efs_index_text text)
{
    return good_text(index, text) && text.at % 8 == 0;
}

static bool may_scan(struct check *c, struct efs_index_text text)
{
    if (text.length > c->allowance_bytes)
        return false;
    c->allowance_bytes -= text.length;
    return true;
}

static bool good_view(const struct efs_index *index, const struct efs_index_view *v)
{
    return good_text(index, v->name) && good_text(index, v->table) &&
           good_numbers(index, v->parameters) && v->band_bytes > 0 &&
           v->band_bytes <= v->period_bytes && v->period_bytes <= v->size_bytes &&
           v->size_bytes < UINT64_C(1) << 62 && v->codec <= EFS_CODEC_LIBRARY &&
           (v->flags & ~(uint32_t)(EFS_VIEW_KEEP | EFS_VIEW_IN_ORDER)) == 0;
}

static bool good_extent(const struct check *c, const struct efs_index_extent *x, uint64_t end)
{
    const struct efs_index *index = c->index;
    if (end <= x->file_offset)
        return false;
    uint64_t length = end - x->file_offset;
    switch (x->kind) {
    case EFS_EXTENT_CONTAINER:
        return within(x->offset, length, c->container_bytes);
    case EFS_EXTENT_VIEW:
        return x->number < index->view_count &&
               within(x->offset, length, index->views[x->number].size_bytes);
    case EFS_EXTENT_LITERAL:
        return within(x->offset, length, index->length);
    case EFS_EXTENT_ZEROS:
        return true;
    case EFS_EXTENT_FAULT:
        return x->offset < index->length; /* the index ends with a NUL */
    default:
        return false;
    }
}

/* Hard links share extents, so all but the last of each file are checked here, once. */
static bool good_runs(struct check *c)
{
    const struct efs_index_extent *extents = c->index->extents;
    for (uint32_t i = 0, first = 0; i < c->index->extent_count; i++) {
        if (extents[i].file_offset == 0)
            first = i;
        else if (i == 0 || !good_extent(c, &extents[i - 1], extents[i].file_offset))
            return false;
        c->run_counts[first]++;
    }
    return true;
}

static bool good_file(const struct check *c, const struct efs_index_entry *e)
{
    if (e->count == 0)
        return e->size_bytes == 0 && e->first <= c->index->extent_count;
    return e->size_bytes <= EFS_INDEX_MAX_FILE_BYTES && e->first < c->index->extent_count &&
           c->run_counts[e->first] == e->count &&
           good_extent(c, &c->index->extents[e->first + e->count - 1], e->size_bytes);
}

static bool find_last_row(struct check *c, const struct efs_index_rows *rows, uint64_t *last)
{
    *last = rows->count - 1;
    if (rows->numbers.length == 0)
        return true;
    const uint64_t *numbers = (const void *)efs_index_at(c->index, rows->numbers);
    for (uint64_t i = 1; i < rows->count; i++)
        if (numbers[i - 1] >= numbers[i])
            return false;
    *last = numbers[rows->count - 1];
    return true;
}

static unsigned digits_of(uint64_t number)
{
    unsigned digits = 1;
    for (; number >= 10; number /= 10)
        digits++;
    return digits;
}

static bool good_rows(struct check *c, const struct efs_index_entry *e)
{
    if (!good_numbers(c->index, e->text) || e->text.length != sizeof(struct efs_index_rows))
        return false;
    const struct efs_index_rows *rows = (const void *)efs_index_at(c->index, e->text);
    if (rows->count > EFS_INDEX_MAX_ROWS || rows->digits > 20 ||
        !good_text(c->index, rows->header) || !good_numbers(c->index, rows->numbers) ||
        (rows->numbers.length != 0 && rows->numbers.length != rows->count * sizeof(uint64_t)) ||
        !memchr(rows->suffix, '\0', sizeof rows->suffix) || strchr(rows->suffix, '/') ||
        !within(rows->header.length, rows->row_bytes, EFS_INDEX_MAX_FILE_BYTES))
        return false;
    if (rows->count == 0)
        return true;
    uint64_t last;
    if (!may_scan(c, rows->numbers) || !find_last_row(c, rows, &last) ||
        digits_of(last) > rows->digits)
        return false;
    return rows->row_bytes ? last < e->size_bytes / rows->row_bytes : rows->header.length > 0;
}

static bool good_name(const struct efs_index *index, struct efs_index_text name)
{
    if (!good_text(index, name) || name.length == 0 || name.length > EFS_INDEX_MAX_NAME)
        return false;
    const char *text = efs_index_at(index, name);
    return !memchr(text, '/', name.length) && !memchr(text, '\0', name.length) &&
           strcmp(text, ".") != 0 && strcmp(text, "..") != 0;
}

static bool good_directory(struct check *c, uint32_t number)
{
    const struct efs_index *index = c->index;
    const struct efs_index_entry *e = &index->entries[number];
    if (!within(e->first, e->count, index->entry_count))
        return false;
    if (e->count > 0 && (e->first <= number || c->depths[number] == EFS_INDEX_MAX_DEPTH))
        return false;
    const char *previous = "";
    for (uint32_t i = e->first; i < e->first + e->count; i++) {
        if (c->depths[i] != 0 || !good_name(index, index->entries[i].name))
            return false;
        const char *name = efs_index_at(index, index->entries[i].name);
        if (strcmp(previous, name) >= 0)
            return false;
        previous = name;
        c->depths[i] = c->depths[number] + 1;
    }
    return true;
}

bool efs_index_link_stays(const char *target, uint64_t levels)
{
    if (target[0] == '\0' || target[0] == '/')
        return false;
    for (const char *at = target; *at; at += strspn(at, "/")) {
        size_t length = strcspn(at, "/");
        if (length == 2 && at[0] == '.' && at[1] == '.') {
            if (levels-- == 0)
                return false;
        } else if (length != 1 || at[0] != '.') {
            levels = 0;
        }
        at += length;
    }
    return true;
}

static bool good_link(struct check *c, uint32_t number)
{
    struct efs_index_text text = c->index->entries[number].text;
    const char *target = efs_index_at(c->index, text);
    return text.length <= EFS_INDEX_MAX_PATH && may_scan(c, text) &&
           strlen(target) == text.length &&
           efs_index_link_stays(target, (uint64_t)c->depths[number] - 1 + c->levels_above);
}

static bool good_entry(struct check *c, uint32_t number)
{
    const struct efs_index_entry *e = &c->index->entries[number];
    bool placed = number ? c->depths[number] != 0 : e->kind == EFS_ENTRY_DIRECTORY;
    if (!placed || !good_text(c->index, e->name) || !good_text(c->index, e->text))
        return false;
    bool bare = e->count == 0 && e->size_bytes == 0;
    switch (e->kind) {
    case EFS_ENTRY_FILE:
        return good_file(c, e);
    case EFS_ENTRY_ROWS:
        return good_file(c, e) && good_rows(c, e);
    case EFS_ENTRY_DIRECTORY:
        return e->size_bytes == 0 && good_directory(c, number);
    case EFS_ENTRY_LINK:
        return bare && good_link(c, number);
    case EFS_ENTRY_LATER:
    case EFS_ENTRY_CLASSES:
    case EFS_ENTRY_BROKEN:
        return bare;
    default:
        return false;
    }
}

/* These two return what is wrong, or NULL. */
static const char *check_contents(struct check *c)
{
    for (uint32_t i = 0; i < c->index->view_count; i++)
        if (!good_view(c->index, &c->index->views[i]))
            return "a view";
    if (!good_runs(c))
        return "an extent";
    for (uint32_t i = 0; i < c->index->entry_count; i++)
        if (!good_entry(c, i))
            return "an entry";
    return NULL;
}

static bool good_array(const struct efs_index *index, struct efs_index_array array, size_t bytes)
{
    return array.at % 8 == 0 && within(array.at, (uint64_t)array.count * bytes, index->length);
}

static const char *read_header(struct efs_index *index)
{
    const struct efs_index_header *h = (const void *)index->bytes;
    if (index->length <= sizeof *h || memcmp(h->magic, EFS_INDEX_MAGIC, sizeof h->magic) != 0)
        return "its signature";
    if (h->format != EFS_INDEX_FORMAT)
        return "its format version";
    if (h->length != index->length || index->bytes[index->length - 1] != '\0')
        return "its length";
    if (h->entries.count == 0 || !good_array(index, h->entries, sizeof *index->entries) ||
        !good_array(index, h->extents, sizeof *index->extents) ||
        !good_array(index, h->views, sizeof *index->views) || !good_numbers(index, h->payload) ||
        !good_text(index, h->notes) || !good_text(index, h->label_fault))
        return "its header";
    index->entries = (const void *)(index->bytes + h->entries.at);
    index->extents = (const void *)(index->bytes + h->extents.at);
    index->views = (const void *)(index->bytes + h->views.at);
    index->entry_count = h->entries.count;
    index->extent_count = h->extents.count;
    index->view_count = h->views.count;
    index->payload = h->payload;
    index->notes = h->notes;
    index->label_fault = h->label_fault;
    return NULL;
}

static int check_index(struct check *c, struct efs_error *err)
{
    const char *wrong = read_header(c->index);
    if (!wrong) {
        c->depths = calloc(c->index->entry_count, sizeof *c->depths);
        c->run_counts = calloc((size_t)c->index->extent_count + 1, sizeof *c->run_counts);
        if (!c->depths || !c->run_counts)
            return efs_fail_memory(err);
        wrong = check_contents(c);
    }
    if (wrong)
        return efs_fail(err, -EBADMSG,
                        "the index made of it is unusable, as %s is wrong; check that the file "
                        "is not damaged",
                        wrong);
    return 0;
}

int efs_index_open(void *bytes, size_t length, uint64_t container_bytes, unsigned levels_above,
                   struct efs_index **out, struct efs_error *err)
{
    struct efs_index *index = malloc(sizeof *index);
    if (!index) {
        free(bytes);
        return efs_fail_memory(err);
    }
    *index = (struct efs_index){.bytes = bytes, .length = length};
    struct check c = {.index = index,
                      .container_bytes = container_bytes,
                      .levels_above = levels_above,
                      .allowance_bytes = length};
    int rc = check_index(&c, err);
    free(c.depths);
    free(c.run_counts);
    if (rc < 0) {
        efs_index_close(index);
        return rc;
    }
    *out = index;
    return 0;
}

void efs_index_close(struct efs_index *index)
{
    if (!index)
        return;
    free((void *)index->bytes);
    free(index);
}
