/* An archive in memory, behind a reader that counts what a network would be asked. */
#ifndef EFS_TESTS_ARCHIVE_FIXTURE_H
#define EFS_TESTS_ARCHIVE_FIXTURE_H

#include "tests/unit/index_fixture.h"

#include "cache/format/format.h"

#define MISS_BYTES (16 * EFS_KIB)
#define ARCHIVE_MAX_BYTES (256 * EFS_MIB)
#define ORIGIN_DOWN "the origin is down"

struct archive {
    struct efs_reader reader;
    struct efs_sink sink;
    struct efs_buffer bytes;
    struct efs_formats *formats;
    struct efs_index *index;
    struct efs_error err;
    uint64_t limit_bytes;

    bool fetched[ARCHIVE_MAX_BYTES / MISS_BYTES];
    uint64_t reads, read_bytes, misses, fetched_bytes, reports;
    uint64_t failing_read; /* counting from 1; a failure that looks like damage is the worst */
    bool cancelled;

    uint8_t *out; /* where the span goes */
    uint64_t out_offset, out_length, places;
};

static inline bool fetch(struct archive *a, uint64_t offset, uint64_t length)
{
    uint64_t before = a->fetched_bytes, end = efs_min(offset + length, a->reader.size_bytes);
    for (uint64_t block = offset / MISS_BYTES; block * MISS_BYTES < end; block++) {
        a->fetched_bytes += a->fetched[block] ? 0 : MISS_BYTES;
        a->fetched[block] = true;
    }
    return a->fetched_bytes != before;
}

static inline int archive_read(struct efs_reader *r, unsigned object, uint64_t offset,
                               size_t length, void *into, struct efs_error *err)
{
    struct archive *a = efs_container(r, struct archive, reader);
    assert_int_equal(object, EFS_CONTAINER_OBJECT);
    assert_true(offset <= r->size_bytes && length <= r->size_bytes - offset);
    if (++a->reads == a->failing_read)
        return efs_fail(err, -EBADMSG, ORIGIN_DOWN);
    a->misses += fetch(a, offset, length);
    a->read_bytes += length;
    memcpy(into, a->bytes.data + offset, length);
    return 0;
}

static inline void archive_expect(struct efs_reader *r, unsigned object, uint64_t offset,
                                  uint64_t length)
{
    assert_int_equal(object, EFS_CONTAINER_OBJECT);
    fetch(efs_container(r, struct archive, reader), offset, length);
}

static inline int archive_progress(struct efs_reader *r, uint64_t done, uint64_t total)
{
    struct archive *a = efs_container(r, struct archive, reader);
    assert_true(done <= total);
    a->reports++;
    return a->cancelled ? -ECANCELED : 0;
}

static inline uint8_t *archive_place(struct efs_sink *sink, uint64_t offset, uint64_t *length)
{
    struct archive *a = efs_container(sink, struct archive, sink);
    assert_in_range(offset, a->out_offset, a->out_offset + a->out_length - 1);
    *length = efs_min(a->out_offset + a->out_length - offset, 100000);
    a->places++;
    return a->out + (offset - a->out_offset);
}

static inline void use_memory(struct archive *a, uint64_t memory_bytes)
{
    efs_formats_close(a->formats);
    struct efs_formats_config config = {.memory_bytes = memory_bytes, .timeout_ms = 1000};
    assert_int_equal(efs_formats_open(&config, &a->formats, &a->err), 0);
}

static inline int archive_enter(void **state)
{
    struct archive *a = *state = calloc(1, sizeof *a);
    if (!a)
        return -1;
    a->reader = (struct efs_reader){0, archive_read, archive_expect, NULL, archive_progress};
    a->sink.place = archive_place;
    a->bytes.limit = a->limit_bytes = ARCHIVE_MAX_BYTES;
    use_memory(a, EFS_GIB);
    return 0;
}

static inline int archive_leave(void **state)
{
    struct archive *a = *state;
    efs_formats_close(a->formats);
    efs_index_close(a->index);
    efs_buffer_free(&a->bytes);
    free(a);
    return 0;
}

#define archive_test(test) cmocka_unit_test_setup_teardown(test, archive_enter, archive_leave)

static inline void put(struct archive *a, const void *bytes, size_t length)
{
    assert_int_equal(efs_buffer_append(&a->bytes, bytes, length), 0);
}

static inline void put_zeros(struct archive *a, size_t length)
{
    void *zeros = calloc(length + 1, 1);
    put(a, zeros, length);
    free(zeros);
}

static inline void start_counting(struct archive *a)
{
    a->reader.size_bytes = a->bytes.length;
    memset(a->fetched, 0, a->bytes.length / MISS_BYTES + 1);
    a->reads = a->read_bytes = a->misses = a->fetched_bytes = a->reports = a->places = 0;
}

static inline enum efs_format format_of(struct archive *a, const char *name)
{
    enum efs_format format = EFS_FORMAT_NONE;
    start_counting(a);
    assert_int_equal(efs_format_by_content(&a->reader, name, &format, &a->err), 0);
    return format;
}

/* Whatever a format makes must pass the index's checks, and a refusal must name a remedy. */
static inline int make_index(struct archive *a, enum efs_format format)
{
    struct efs_indexing job = {&a->reader, format, EFS_PART_TREE, a->limit_bytes, 0};
    void *bytes = NULL;
    size_t length = 0;
    efs_index_close(a->index);
    a->index = NULL;
    a->err = (struct efs_error){0};
    start_counting(a);
    int rc = efs_format_index(a->formats, &job, &bytes, &length, &a->err);
    if (rc == 0)
        assert_int_equal(efs_index_open(bytes, length, a->bytes.length, 0, &a->index, NULL), 0);
    else if (!a->failing_read && !a->cancelled)
        assert_contains(a->err.text, "; ");
    assert_int_equal(a->err.code, rc);
    return rc;
}

static inline const char *listing_as(struct archive *a, enum efs_format format)
{
    return make_index(a, format) < 0 ? a->err.text : listing(a->index);
}

static inline int decode(struct archive *a, const struct efs_index_view *view, uint64_t offset,
                         uint64_t length, void *into)
{
    struct efs_decoding job = {a->index, view, NULL, offset, length, &a->reader, &a->sink, NULL};
    uint64_t scratch_bytes = 0;
    assert_int_equal(efs_format_scratch_bytes(&job, &scratch_bytes, &a->err), 0);
    assert_in_range(scratch_bytes, 1, EFS_MIB);
    job.scratch = malloc(scratch_bytes);
    a->out = into;
    a->out_offset = offset;
    a->out_length = length;
    int rc = efs_format_decode(a->formats, &job, &a->err);
    free(job.scratch);
    return rc;
}

static inline int read_extent(struct archive *a, const struct efs_index_extent *x, uint64_t length,
                              uint8_t *into)
{
    int rc = 0;
    if (x->kind == EFS_EXTENT_FAULT)
        return efs_fail(&a->err, -EIO, "%s", a->index->bytes + x->offset);
    if (x->kind == EFS_EXTENT_CONTAINER)
        memcpy(into, a->bytes.data + x->offset, length);
    for (uint64_t at = 0; x->kind == EFS_EXTENT_VIEW && rc == 0 && at < length; at += EFS_MIB)
        rc = decode(a, &a->index->views[x->number], at, efs_min(length - at, EFS_MIB), into + at);
    return rc;
}

/* Returns 0 if the file holds these bytes, 1 if it holds others or is missing, or an error. */
static inline int compare(struct archive *a, const char *path, const void *bytes, size_t length)
{
    const struct efs_index_entry *e = look_up(a->index, path);
    if (!e || e->kind != EFS_ENTRY_FILE)
        return 1;
    if (e->size_bytes > ARCHIVE_MAX_BYTES)
        return e->count == 1 && a->index->extents[e->first].kind == EFS_EXTENT_FAULT ? -EIO : 1;
    uint8_t *found = calloc(e->size_bytes + 1, 1);
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < e->count; i++) {
        const struct efs_index_extent *x = &a->index->extents[e->first + i];
        rc = read_extent(a, x, extent_length(a->index, e, i), found + x->file_offset);
    }
    if (rc == 0)
        rc = e->size_bytes != length || memcmp(found, bytes, length) != 0;
    free(found);
    return rc;
}

#define assert_holds(a, path, text) assert_int_equal(compare(a, path, text, sizeof(text) - 1), 0)

/* No failure of the reader, and no cancellation, may give an index. */
static inline void check_failures_pass_through(struct archive *a, enum efs_format format)
{
    assert_int_equal(make_index(a, format), 0);
    for (a->failing_read = a->reads; a->failing_read > 0; a->failing_read--) {
        assert_int_equal(make_index(a, format), -EBADMSG);
        assert_string_equal(a->err.text, ORIGIN_DOWN);
    }
    a->cancelled = true;
    assert_int_equal(make_index(a, format), -ECANCELED);
    a->cancelled = false;
}

#endif
