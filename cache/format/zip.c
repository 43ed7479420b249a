/* Walks a zip's central directory, and adds its members to an index. */
#include "cache/format/zip.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/zip_member.h"

#define WINDOW_BYTES (2 * EFS_ZIP_MAX_ENTRY_BYTES)
#define AHEAD_BYTES (8 * EFS_MIB)
#define MAX_DEFLATE_RATIO 1032
#define MAX_MEMBER_BYTES ((UINT64_C(1) << 62) - 1)
/* A local header may have other extra fields than its entry: times, zip64 sizes, alignment. */
#define USUAL_SLACK_BYTES 80
#define MAX_SLACK_BYTES (4096 + USUAL_SLACK_BYTES)

struct walk {
    struct efs_reader *reader;
    struct efs_builder *builder;
    struct efs_error *err;
    struct efs_zip_directory directory;
    uint64_t count, expected_end;
    uint8_t window[WINDOW_BYTES];
    char path[EFS_ZIP_MAX_PATH_BYTES];
};

struct member {
    struct efs_zip_entry entry;
    struct efs_zip_member place;
    const char *path;
};

int efs_zip_recognise(struct efs_reader *reader, struct efs_error *err)
{
    struct efs_zip_directory directory = {0};
    int rc = efs_zip_find_directory(reader, &directory, err);
    return rc < 0 ? rc : directory.has_end;
}

/* The next member's header ends this one, so a read need take no byte of another. */
static uint16_t guess_header_bytes(const struct efs_zip_entry *e, uint64_t next_offset)
{
    uint64_t least = (uint64_t)EFS_ZIP_LOCAL_BYTES + e->name_bytes;
    uint64_t room = efs_less(efs_less(next_offset, e->header_offset), e->stored_bytes);
    if (room < least || room > least + e->extra_bytes + MAX_SLACK_BYTES)
        room = least + e->extra_bytes + USUAL_SLACK_BYTES;
    return (uint16_t)efs_min(room, UINT16_MAX);
}

/* Says what the entry alone shows to be wrong, or returns NULL. */
static const char *damage_of(const struct walk *w, const struct efs_zip_entry *e)
{
    uint64_t room = efs_less(w->directory.offset - w->directory.shift, e->header_offset);
    if (e->stored_bytes > room || room - e->stored_bytes < EFS_ZIP_LOCAL_BYTES)
        return "it lies outside the zip";
    bool fits = e->method == EFS_ZIP_STORED ? e->size_bytes == e->stored_bytes
                                            : e->size_bytes / MAX_DEFLATE_RATIO <= e->stored_bytes;
    if (!fits || e->size_bytes > MAX_MEMBER_BYTES || (e->size_bytes == 0 && e->crc != 0))
        return "its size cannot be right";
    return NULL;
}

static bool is_supported(const struct efs_zip_entry *e)
{
    return !e->encrypted && (e->method == EFS_ZIP_STORED || e->method == EFS_ZIP_DEFLATED);
}

static bool is_whole(const struct member *m)
{
    return efs_zip_whole_bytes(&m->place, m->entry.size_bytes) <= EFS_ZIP_WHOLE_BYTES;
}

static bool is_direct(const struct member *m)
{
    return m->entry.method == EFS_ZIP_STORED && !is_whole(m);
}

static bool is_plausible_link(const struct member *m)
{
    return m->entry.link && m->entry.size_bytes < PATH_MAX && is_whole(m);
}

/* Asks for what add_member() will read. */
static int expect_member(struct walk *w, struct member *m)
{
    if (!is_supported(&m->entry) || damage_of(w, &m->entry))
        return 0;
    if (is_plausible_link(m) || is_direct(m))
        w->reader->expect(w->reader, EFS_CONTAINER_OBJECT, m->place.header_offset,
                          m->place.header_bytes + (is_direct(m) ? 0 : m->place.stored_bytes));
    return 0;
}

static struct efs_zip_reading reading_of(const struct walk *w, const struct member *m,
                                         struct efs_error *err)
{
    return (struct efs_zip_reading){.member = &m->place,
                                    .name = m->path,
                                    .size_bytes = m->entry.size_bytes,
                                    .reader = w->reader,
                                    .err = err};
}

/* Even an empty one gets a byte, since a read of nothing cannot fail. */
static int add_fault(struct walk *w, const struct member *m, const char *text)
{
    efs_builder_file(w->builder, m->path, m->entry.mtime_s);
    return efs_builder_fault(w->builder, efs_clamp(m->entry.size_bytes, 1, MAX_MEMBER_BYTES), "%s",
                             text);
}

/* Damage is the member's own affair, and any other failure ends the walk. */
static int add_failure(struct walk *w, const struct member *m, const struct efs_zip_reading *r,
                       int rc)
{
    if (r->damaged)
        return add_fault(w, m, r->err->text);
    return efs_fail(w->err, rc, "%s", r->err->text);
}

static const char *method_name(uint16_t method)
{
    static const char *const names[] = {
        [1] = "shrink", [6] = "implode", [9] = "Deflate64", [12] = "bzip2",
        [14] = "LZMA",  [93] = "zstd",   [95] = "xz",       [98] = "PPMd"};
    return method < EFS_COUNT(names) && names[method] ? names[method] : "an unknown method";
}

static int add_unsupported(struct walk *w, const struct member *m)
{
    struct efs_error why;
    if (m->entry.encrypted)
        efs_error_set(&why, -ENOTSUP, "the member %s is encrypted; pack it without a password",
                      m->path);
    else
        efs_error_set(&why, -ENOTSUP,
                      "the member %s is compressed with %s (%u); pack it stored or deflated",
                      m->path, method_name(m->entry.method), m->entry.method);
    return add_fault(w, m, why.text);
}

static int add_link(struct walk *w, const struct member *m)
{
    if (!is_plausible_link(m))
        return efs_builder_leave_out(w->builder, m->path, "it is a link with too long a target");
    struct efs_error why = {0};
    struct efs_zip_reading r = reading_of(w, m, &why);
    uint8_t *scratch = malloc(efs_zip_whole_bytes(&m->place, r.size_bytes));
    if (!scratch)
        return efs_fail_memory(w->err);
    const uint8_t *bytes = NULL;
    char target[PATH_MAX] = "";
    int rc = efs_zip_read_whole(&r, scratch, &bytes);
    if (rc == 0)
        memcpy(target, bytes, r.size_bytes);
    free(scratch);
    if (rc < 0)
        return add_failure(w, m, &r, rc);
    return efs_builder_entry(w->builder, m->path, EFS_ENTRY_LINK, target, m->entry.mtime_s);
}

/* No checksum guards these bytes, so the header's name must at least show them to be the right
 * member's. Windows may have its own slashes there. */
static int check_local_name(struct efs_zip_reading *r, const struct efs_zip_entry *e,
                            const uint8_t *header)
{
    const uint8_t *name = header + EFS_ZIP_LOCAL_BYTES;
    bool same = efs_zip_16(header + 26) == e->name_bytes;
    for (size_t i = 0; same && i < efs_min(e->name_bytes, PATH_MAX); i++)
        same = name[i] == e->name[i] || (name[i] == '\\' && e->name[i] == '/');
    return same ? 0 : efs_zip_damaged(r, "its header is that of another member");
}

/* A large stored member is a plain range of the zip, which can be read and mapped in pieces. */
static int add_direct(struct walk *w, const struct member *m)
{
    struct efs_error why = {0};
    struct efs_zip_reading r = reading_of(w, m, &why);
    uint8_t header[EFS_ZIP_LOCAL_BYTES + PATH_MAX];
    uint64_t data = 0;
    int rc =
        w->reader->read(w->reader, EFS_CONTAINER_OBJECT, m->place.header_offset,
                        EFS_ZIP_LOCAL_BYTES + efs_min(m->entry.name_bytes, PATH_MAX), header, &why);
    if (rc == 0)
        rc = efs_zip_data_offset(&r, header, &data);
    if (rc == 0)
        rc = check_local_name(&r, &m->entry, header);
    if (rc == 0 && data + r.size_bytes > w->directory.offset)
        rc = efs_zip_damaged(&r, "it reaches into the directory");
    if (rc < 0)
        return add_failure(w, m, &r, rc);
    efs_builder_file(w->builder, m->path, m->entry.mtime_s);
    return efs_builder_container_bytes(w->builder, data, r.size_bytes);
}

static int add_view(struct walk *w, const struct member *m)
{
    uint64_t size_bytes = m->entry.size_bytes;
    struct efs_view_plan view = {.name = m->path,
                                 .parameters = &m->place,
                                 .parameter_bytes = sizeof m->place,
                                 .size_bytes = size_bytes,
                                 .period_bytes = size_bytes,
                                 .band_bytes = efs_min(size_bytes, EFS_ZIP_BAND_BYTES),
                                 .codec = EFS_CODEC_ZIP,
                                 .flags = is_whole(m) ? 0 : EFS_VIEW_KEEP | EFS_VIEW_IN_ORDER};
    uint32_t number;
    efs_builder_view(w->builder, &view, &number);
    efs_builder_file(w->builder, m->path, m->entry.mtime_s);
    return efs_builder_view_bytes(w->builder, number, 0, size_bytes);
}

static int add_member(struct walk *w, struct member *m)
{
    const struct efs_zip_entry *e = &m->entry;
    w->count++;
    if (!efs_zip_path(e, w->path)) {
        efs_builder_note(w->builder, "%s... is left out: its name has a NUL in it", w->path);
        return 0;
    }
    size_t length = strlen(w->path);
    m->path = efs_builder_relative(w->builder, w->path);
    if ((length > 0 && w->path[length - 1] == '/') || (e->marked_directory && e->size_bytes == 0))
        return efs_builder_entry(w->builder, m->path, EFS_ENTRY_DIRECTORY, NULL, e->mtime_s);
    if (!is_supported(e) && e->size_bytes > 0)
        return add_unsupported(w, m);
    const char *damage = is_supported(e) ? damage_of(w, e) : NULL;
    if (damage) {
        struct efs_error why;
        struct efs_zip_reading r = reading_of(w, m, &why);
        return add_failure(w, m, &r, efs_zip_damaged(&r, damage));
    }
    if (e->size_bytes == 0)
        return efs_builder_file(w->builder, m->path, e->mtime_s);
    if (e->link)
        return add_link(w, m);
    return is_direct(m) ? add_direct(w, m) : add_view(w, m);
}

/* Visits the window's entries, and sets *used to their length. Each needs the offset in the next,
 * so unless the window ends the directory, its last entry waits for the next window. */
static int visit_window(struct walk *w, size_t length, bool last, size_t *used,
                        int (*visit)(struct walk *w, struct member *m))
{
    struct efs_zip_entry next = {0};
    int rc = efs_zip_read_entry(w->window, length, &next);
    for (*used = 0; rc == 0;) {
        struct member m = {.entry = next};
        size_t end = *used + m.entry.record_bytes;
        rc = efs_zip_read_entry(w->window + end, length - end, &next);
        if (rc == -EAGAIN && !last)
            break;
        uint64_t next_offset =
            rc == 0 ? next.header_offset : w->directory.offset - w->directory.shift;
        m.place = (struct efs_zip_member){m.entry.header_offset + w->directory.shift,
                                          m.entry.stored_bytes, m.entry.crc, m.entry.method,
                                          guess_header_bytes(&m.entry, next_offset)};
        int failure = visit(w, &m);
        if (failure < 0)
            return failure;
        *used = end;
    }
    return 0;
}

static int read_window(struct walk *w, uint64_t at, size_t length)
{
    struct efs_reader *r = w->reader;
    const struct efs_zip_directory *d = &w->directory;
    if (r->progress(r, at - d->offset, d->length) < 0)
        return efs_fail(w->err, -ECANCELED, "indexing was stopped");
    uint64_t from = efs_max(w->expected_end, at);
    uint64_t end = efs_min(at + AHEAD_BYTES, d->offset + d->length);
    if (from < end && from < at + AHEAD_BYTES / 2) {
        r->expect(r, EFS_CONTAINER_OBJECT, from, end - from);
        w->expected_end = end;
    }
    return r->read(r, EFS_CONTAINER_OBJECT, at, length, w->window, w->err);
}

static bool count_agrees(const struct walk *w)
{
    const struct efs_zip_directory *d = &w->directory;
    if (d->count_wraps && w->count > UINT16_MAX)
        return d->count == UINT16_MAX || d->count == (uint16_t)w->count;
    return d->count == w->count;
}

static int walk_directory(struct walk *w)
{
    uint64_t end = w->directory.offset + w->directory.length;
    size_t used = 0;
    for (uint64_t at = w->directory.offset; at < end; at += used) {
        size_t length = efs_min(end - at, WINDOW_BYTES);
        int rc = read_window(w, at, length);
        if (rc == 0)
            rc = visit_window(w, length, at + length == end, &used, expect_member);
        if (rc == 0)
            rc = visit_window(w, length, at + length == end, &used, add_member);
        if (rc < 0)
            return rc;
        if (used == 0)
            return efs_fail(w->err, -EBADMSG,
                            "the zip's directory is damaged at byte %" PRIu64 "; " EFS_ZIP_REMEDY,
                            at);
    }
    if (!count_agrees(w))
        return efs_fail(w->err, -EBADMSG,
                        "the zip's directory is damaged: it has %" PRIu64
                        " members, and its end record says %" PRIu64 "; " EFS_ZIP_REMEDY,
                        w->count, w->directory.count);
    return 0;
}

int efs_zip_index(const struct efs_indexing *job, struct efs_builder *b, struct efs_error *err)
{
    struct walk *w = calloc(1, sizeof *w);
    if (!w)
        return efs_fail_memory(err);
    w->reader = job->reader;
    w->builder = b;
    w->err = err;
    int rc = efs_zip_find_directory(job->reader, &w->directory, err);
    if (rc >= 0)
        rc = rc ? walk_directory(w) : -EBADMSG;
    free(w);
    return rc;
}
