/* Walks a tar from header to header, and adds its members to an index. */
#include "cache/format/tar.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/tar_header.h"
#include "cache/format/tar_scan.h"

#define BLOCK EFS_TAR_BLOCK_BYTES

struct walk {
    struct efs_tar_scan scan;
    struct efs_builder *builder;
    struct efs_error *err;
    uint64_t limit_bytes; /* of one extended header */
    struct efs_tar_overrides global, next;
    bool awaits_member; /* an extended header has come, and the member it describes has not */
    struct efs_tar_header header;
};

struct member {
    const char *path, *link;
    uint64_t stored_bytes; /* from scan.at */
    int64_t mtime_s;
    char own_path[155 + 1 + 100 + 1], own_link[100 + 1];
};

static uint64_t padded(uint64_t bytes)
{
    return (bytes + BLOCK - 1) / BLOCK * BLOCK;
}

static int damaged(const struct walk *w, const char *what)
{
    return efs_fail(w->err, -EBADMSG, "the tar is damaged at byte %" PRIu64 ": %s; " EFS_TAR_REMEDY,
                    w->scan.last_header, what);
}

static int too_large(const struct walk *w)
{
    return efs_fail(w->err, -E2BIG,
                    "the tar's header at byte %" PRIu64
                    " is too large for the memory allowed; raise --memory",
                    w->scan.last_header);
}

/* Words the result of a function of tar_header.h. */
static int explain(const struct walk *w, int rc, const char *damage)
{
    if (rc == -E2BIG)
        return too_large(w);
    if (rc == -ENOMEM)
        return efs_fail_memory(w->err);
    return rc < 0 ? damaged(w, damage) : 0;
}

static int must_hold(const struct walk *w, uint64_t bytes, const char *what)
{
    if (padded(bytes) <= w->scan.reader->size_bytes - w->scan.at)
        return 0;
    return efs_fail(w->err, -EBADMSG,
                    "the tar is cut short: it ends at byte %" PRIu64 ", within %s; " EFS_TAR_REMEDY,
                    w->scan.reader->size_bytes, what);
}

/* Reads `bytes`, and moves on to the block after them. */
static int take(struct walk *w, void *into, size_t bytes)
{
    int rc = must_hold(w, bytes, "a header");
    if (rc < 0 || bytes == 0)
        return rc;
    struct efs_reader *r = w->scan.reader;
    rc = r->read(r, EFS_CONTAINER_OBJECT, w->scan.at, bytes, into, w->err);
    w->scan.at += padded(bytes);
    return rc;
}

static int apply_extension(struct walk *w, char *text, size_t length)
{
    switch (w->header.type) {
    case 'L':
        return efs_tar_set_text(&w->next.path, text);
    case 'K':
        return efs_tar_set_text(&w->next.link, text);
    case 'g':
        return efs_tar_read_pax(&w->global, text, length);
    default:
        return efs_tar_read_pax(&w->next, text, length);
    }
}

static int read_extension(struct walk *w, uint64_t bytes)
{
    int rc = must_hold(w, bytes, "a header");
    if (rc < 0)
        return rc;
    if (bytes > w->limit_bytes)
        return too_large(w);
    char *text = calloc(bytes + 1, 1);
    if (!text)
        return efs_fail_memory(w->err);
    rc = take(w, text, bytes);
    if (rc == 0)
        rc = explain(w, apply_extension(w, text, bytes), "a pax record is malformed");
    free(text);
    w->awaits_member |= w->header.type != 'g';
    return rc;
}

#define BAD_MAP "the map of a sparse file is malformed"

/* Old GNU: the map is in the header, and in blocks between it and the data. */
static int read_header_map(struct walk *w)
{
    const struct efs_tar_header *h = &w->header;
    struct efs_tar_number *size = &w->next.real_size;
    size->given = efs_tar_field(h->gnu.real_size, sizeof h->gnu.real_size, &size->value);
    if (!size->given || size->value < 0)
        return damaged(w, BAD_MAP);
    int rc = explain(w, efs_tar_add_runs(&w->next, h->gnu.runs, EFS_COUNT(h->gnu.runs)), BAD_MAP);
    struct efs_tar_more_runs block = {.more_runs = h->gnu.more_runs};
    while (rc == 0 && block.more_runs) {
        rc = take(w, &block, sizeof block);
        if (rc == 0 && block.runs[0].length[0] == '\0' && block.more_runs)
            rc = damaged(w, BAD_MAP);
        if (rc == 0)
            rc = explain(w, efs_tar_add_runs(&w->next, block.runs, EFS_COUNT(block.runs)), BAD_MAP);
    }
    return rc;
}

struct lines {
    char block[BLOCK];
    size_t used;
};

static int take_line(struct walk *w, struct member *m, struct lines *lines, int64_t *value)
{
    char line[24] = "";
    for (size_t length = 0; length < sizeof line - 1; length++) {
        if (lines->used == BLOCK) {
            int rc = m->stored_bytes < BLOCK ? damaged(w, BAD_MAP) : take(w, lines->block, BLOCK);
            if (rc < 0)
                return rc;
            m->stored_bytes -= BLOCK;
            lines->used = 0;
        }
        line[length] = lines->block[lines->used++];
        if (line[length] == '\n')
            break;
    }
    const char *rest = line;
    return efs_tar_decimal(&rest, value) && *rest == '\n' ? 0 : damaged(w, BAD_MAP);
}

/* pax 1.0: the data begin with a count and the map, a number to a line. */
static int read_data_map(struct walk *w, struct member *m)
{
    struct lines lines = {.used = BLOCK};
    int64_t count = 0, value = 0;
    int rc = take_line(w, m, &lines, &count);
    for (uint64_t i = 0; rc == 0 && i / 2 < (uint64_t)count; i++) {
        rc = take_line(w, m, &lines, &value);
        if (rc == 0)
            rc = explain(w, efs_buffer_append(&w->next.runs, &value, sizeof value), BAD_MAP);
    }
    return rc;
}

static int add_runs(struct walk *w, const struct member *m)
{
    const struct efs_tar_run *runs = (const void *)w->next.runs.data;
    uint64_t size_bytes = (uint64_t)w->next.real_size.value, end = 0, used = 0;
    for (size_t i = 0; i < w->next.runs.length / sizeof *runs; i++) {
        struct efs_tar_run run = runs[i];
        if (run.offset < end || run.offset > size_bytes || run.length > size_bytes - run.offset)
            return damaged(w, BAD_MAP);
        efs_builder_zeros(w->builder, run.offset - end);
        efs_builder_container_bytes(w->builder, w->scan.at + used, run.length);
        end = run.offset + run.length;
        used += run.length;
    }
    if (used != m->stored_bytes || w->next.runs.length % sizeof *runs != 0)
        return damaged(w, BAD_MAP);
    return efs_builder_zeros(w->builder, size_bytes - end);
}

static int add_file(struct walk *w, struct member *m)
{
    int64_t version = w->next.sparse_major.given ? w->next.sparse_major.value : 0;
    efs_builder_file(w->builder, m->path, m->mtime_s);
    if (version > 1)
        return efs_builder_fault(w->builder, efs_max(m->stored_bytes, 1),
                                 "%s is a sparse file of unknown format %" PRId64
                                 "; pack it without --sparse",
                                 m->path, version);
    if (!w->next.real_size.given && (version || w->next.runs.length))
        return damaged(w, BAD_MAP);
    if (!w->next.real_size.given)
        return efs_builder_container_bytes(w->builder, w->scan.at, m->stored_bytes);
    int rc = version == 1 ? read_data_map(w, m) : 0;
    return rc < 0 ? rc : add_runs(w, m);
}

static int add_member(struct walk *w, struct member *m)
{
    struct efs_builder *b = w->builder;
    switch (w->header.type) {
    case '1':
        return efs_builder_hard_link(b, m->path, efs_builder_relative(b, m->link));
    case '2':
        return efs_builder_entry(b, m->path, EFS_ENTRY_LINK, m->link, m->mtime_s);
    case '3':
    case '4':
        return efs_builder_leave_out(b, m->path, "it is a device");
    case '6':
        return efs_builder_leave_out(b, m->path, "it is a FIFO");
    case '5':
    case 'D': /* of an incremental archive */
        return efs_builder_entry(b, m->path, EFS_ENTRY_DIRECTORY, NULL, m->mtime_s);
    case 'V': /* the volume's label */
    case 'A': /* Solaris's access control list for the next member */
        return 0;
    case 'M':
        return efs_fail(w->err, -EBADMSG,
                        "the tar is one volume of several, and %s begins in another; pack the "
                        "files without --multi-volume",
                        m->path);
    default:
        /* POSIX makes any unknown type a file. v7 marks a directory by its name alone. */
        if (m->path[0] && m->path[strlen(m->path) - 1] == '/')
            return efs_builder_entry(b, m->path, EFS_ENTRY_DIRECTORY, NULL, m->mtime_s);
        return add_file(w, m);
    }
}

static const char *choose_text(const struct efs_buffer *first, const char *otherwise)
{
    return first->length ? first->data : otherwise;
}

static int64_t choose_number(struct efs_tar_number first, int64_t otherwise)
{
    return first.given ? first.value : otherwise;
}

static void describe(const struct walk *w, int64_t size_field, struct member *m)
{
    const struct efs_tar_header *h = &w->header;
    bool prefixed = memcmp(h->magic, "ustar", sizeof h->magic) == 0 && h->prefix[0];
    snprintf(m->own_path, sizeof m->own_path, "%.*s%s%.100s", prefixed ? (int)sizeof h->prefix : 0,
             h->prefix, prefixed ? "/" : "", h->name);
    snprintf(m->own_link, sizeof m->own_link, "%.100s", h->link);
    m->path = choose_text(&w->next.path, choose_text(&w->global.path, m->own_path));
    m->path = efs_builder_relative(w->builder, choose_text(&w->next.sparse_path, m->path));
    m->link = choose_text(&w->next.link, choose_text(&w->global.link, m->own_link));
    if (!efs_tar_field(h->mtime, sizeof h->mtime, &m->mtime_s))
        m->mtime_s = 0;
    m->mtime_s = choose_number(w->next.mtime_s, choose_number(w->global.mtime_s, m->mtime_s));
    /* Some writers give links and directories a size, and no data. */
    bool has_data = h->type < '1' || h->type > '6';
    m->stored_bytes =
        has_data ? choose_number(w->next.size, choose_number(w->global.size, size_field)) : 0;
}

static int read_member(struct walk *w, int64_t size_field)
{
    struct member m;
    describe(w, size_field, &m);
    int rc = w->header.type == 'S' ? read_header_map(w) : 0;
    if (rc == 0)
        rc = must_hold(w, m.stored_bytes, m.path);
    if (rc == 0)
        rc = add_member(w, &m);
    if (rc < 0)
        return rc;
    w->scan.at += padded(m.stored_bytes);
    efs_tar_overrides_clear(&w->next);
    w->awaits_member = false;
    return 0;
}

static int read_entry(struct walk *w)
{
    const struct efs_tar_header *h = &w->header;
    int64_t size;
    if (!efs_tar_is_header(h))
        return w->scan.last_header == 0
                   ? efs_fail(w->err, -EBADMSG,
                              "it does not begin with a tar header; check that it is a tar")
                   : damaged(w, "a header's checksum is wrong");
    if (!efs_tar_field(h->size, sizeof h->size, &size) || size < 0)
        return damaged(w, "a member's size is malformed");
    w->scan.at += BLOCK;
    if (h->type && strchr("LKxXg", h->type))
        return read_extension(w, (uint64_t)size);
    return read_member(w, size);
}

/* Returns 1 if there is a header, and 0 at the end. */
static int next_header(struct walk *w)
{
    struct efs_reader *r = w->scan.reader;
    size_t length = efs_min(BLOCK, r->size_bytes - w->scan.at);
    if (r->progress(r, w->scan.at, r->size_bytes) < 0)
        return efs_fail(w->err, -ECANCELED, "indexing was stopped");
    efs_tar_scan_ahead(&w->scan);
    int rc = length ? r->read(r, EFS_CONTAINER_OBJECT, w->scan.at, length, &w->header, w->err) : 0;
    if (rc < 0)
        return rc;
    bool ends = length == BLOCK ? efs_tar_all_zeros(&w->header, BLOCK) : !length && w->scan.at;
    if (ends && !w->awaits_member)
        return efs_tar_scan_end(&w->scan, w->builder, w->err);
    rc = must_hold(w, BLOCK, "a header");
    return rc < 0 ? rc : 1;
}

int efs_tar_index(const struct efs_indexing *job, struct efs_builder *b, struct efs_error *err)
{
    struct walk w = {.scan = {.reader = job->reader},
                     .builder = b,
                     .err = err,
                     .limit_bytes = job->limit_bytes / 4};
    efs_tar_overrides_init(&w.global, w.limit_bytes);
    efs_tar_overrides_init(&w.next, w.limit_bytes);
    int rc;
    while ((rc = next_header(&w)) > 0 && (rc = read_entry(&w)) == 0)
        continue;
    efs_tar_overrides_free(&w.global);
    efs_tar_overrides_free(&w.next);
    return rc;
}
