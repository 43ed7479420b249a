/* Finds the objects whose headers are different in the flat twin, and rewrites them.
 *
 * What names another file is flattened, or checked, or else made impossible to open, since it is
 * the user's own libhdf5 that reads the twin. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/dataset.h"
#include "cache/format/hdf5/sources.h"
#include "cache/format/hdf5/twin.h"
#include "cache/format/hdf5/twin_links.h"
#include "cache/util/list.h"
#include "cache/util/table.h"

#define MOST_PATH_BYTES 1024
#define STORAGE_MESSAGES                                                                           \
    (EFS_H5_TYPE_BIT(EFS_H5_LAYOUT) | EFS_H5_TYPE_BIT(EFS_H5_FILTERS) |                            \
     EFS_H5_TYPE_BIT(EFS_H5_EXTERNAL_FILES))

struct object {
    struct efs_table_entry seen; /* by address */
    struct efs_link queued;
    char *path;
};

struct search {
    struct efs_h5_job *job;
    struct efs_error *err;
    struct efs_table seen;
    struct efs_link queue; /* breadth first, so that a level's headers are fetched together */
    struct efs_buffer *changes;
    uint64_t data_bytes;

    const struct object *object; /* the one in hand */
    struct efs_h5_header header;
    hid_t id;
    bool leads_outside;
};

static int enqueue(struct search *s, const char *parent, const char *name, uint64_t address)
{
    if (efs_table_find(&s->seen, NULL, address))
        return 0;
    struct efs_buffer path = EFS_H5_BUFFER;
    if (strlen(parent) + strlen(name) < MOST_PATH_BYTES)
        efs_buffer_printf(&path, "%s/%s", strcmp(parent, "/") == 0 ? "" : parent, name);
    else
        efs_buffer_printf(&path, "/./(object %" PRIu64 ")", address);
    struct object *object = path.error ? NULL : calloc(1, sizeof *object);
    if (!object)
        return -ENOMEM;
    object->path = path.data;
    efs_table_add(&s->seen, &object->seen, NULL, address);
    efs_list_append(&s->queue, &object->queued);
    return 0;
}

static int keep(struct search *s, struct efs_h5_change *c)
{
    c->path = s->object->path;
    if (!efs_h5_can_rewrite(s->job, &s->header) || c->rewrite.block.error == -E2BIG)
        return efs_fail(s->err, -EBADMSG, "the header of %s cannot be rewritten; use h5repack",
                        c->path);
    if (c->rewrite.block.error || efs_buffer_append(s->changes, c, sizeof *c) < 0)
        return efs_h5_no_memory(s->err);
    return 0;
}

/* Without these messages it is an object of no kind. */
static int make_unopenable(struct search *s, const char *cause)
{
    if (strcmp(s->object->path, "/") == 0)
        return efs_fail(s->err, -EBADMSG, "group /: %s", cause);
    efs_builder_note(s->job->builder, "%s cannot be opened in the flat twin: %s", s->object->path,
                     cause);
    struct efs_h5_change c = {0};
    efs_h5_begin_rewrite(&c.rewrite, &s->header,
                         STORAGE_MESSAGES | EFS_H5_TYPE_BIT(EFS_H5_LINK_INFO) |
                             EFS_H5_TYPE_BIT(EFS_H5_SYMBOL_TABLE));
    return keep(s, &c);
}

static int visit_link(void *context, const char *name, H5L_type_t type, uint64_t address)
{
    struct search *s = context;
    if (type == H5L_TYPE_HARD)
        return enqueue(s, s->object->path, name, address);
    if (type != H5L_TYPE_SOFT && !s->leads_outside)
        s->leads_outside = !efs_h5_link_stays_inside(s->job, s->id, name, NULL);
    return 0;
}

static int search_group(struct search *s)
{
    struct efs_h5_change c = {0};
    s->leads_outside = false;
    s->id = H5Oopen_by_addr(s->job->file, s->header.address);
    int rc = s->id < 0 ? -EBADMSG : efs_h5_each_link(s->job, s->id, visit_link, s);
    if (rc == 0 && s->leads_outside)
        rc = efs_h5_rewrite_links(s->job, s->id, s->object->path, &s->header, &c.rewrite);
    if (rc == -EBADMSG) {
        struct efs_error cause;
        efs_h5_library_failure(&cause);
        return make_unopenable(s, cause.text);
    }
    if (rc < 0)
        return efs_h5_no_memory(s->err);
    return s->leads_outside ? keep(s, &c) : 0;
}

/* The shape of a virtual dataset may follow from its sources, and not be the one in its header. */
static void add_dataspace(struct search *s, const struct efs_h5_dataset *d,
                          struct efs_h5_rewrite *r)
{
    struct efs_buffer body = EFS_H5_BUFFER;
    efs_buffer_append(&body, (uint8_t[8]){1, d->array.rank}, 8);
    for (unsigned i = 0; i < d->array.rank; i++)
        efs_h5_append_number(&body, d->array.shape[i], s->job->super.length_bytes);
    efs_h5_add_message(r, EFS_H5_DATASPACE, &body);
}

/* Its largest shape stays as it is. libhdf5 would not create a contiguous dataset that can grow,
 * but it reads one, and NetCDF knows its unlimited dimensions by that. */
static int flatten(struct search *s, const struct efs_h5_dataset *d)
{
    bool virtual = d->layout.class == EFS_H5_VIRTUAL, reshaped = false;
    for (unsigned i = 0; virtual && i < d->array.rank; i++)
        reshaped |= d->max_shape[i] == H5S_UNLIMITED;
    struct efs_h5_change c = {.data_bytes = d->elements * d->array.element_bytes,
                              .may_fail = !d->filters_known};
    efs_h5_begin_rewrite(&c.rewrite, &s->header,
                         STORAGE_MESSAGES | (reshaped ? EFS_H5_TYPE_BIT(EFS_H5_DATASPACE) : 0));
    if (reshaped)
        add_dataspace(s, d, &c.rewrite);
    struct efs_buffer body = EFS_H5_BUFFER;
    efs_buffer_append(&body, (uint8_t[]){3, EFS_H5_CONTIGUOUS}, 2);
    efs_h5_append_number(&body, EFS_H5_NOWHERE, s->job->super.address_bytes);
    efs_h5_append_number(&body, c.data_bytes, s->job->super.length_bytes);
    c.address_at = efs_h5_add_message(&c.rewrite, EFS_H5_LAYOUT, &body) + 2;
    s->data_bytes += c.data_bytes;
    return keep(s, &c);
}

/* References are only flattened as the bytes that they are, which libhdf5 does not give. */
static int check_flat(struct search *s, const struct efs_h5_dataset *d, struct efs_error *cause)
{
    const uint8_t *fill;
    if (d->points_into_file && !(d->filters_known && efs_h5_find_fill(d, &fill)))
        return efs_fail(cause, -ENOTSUP, "its references cannot be flattened; use h5repack");
    if (d->elements * d->array.element_bytes > EFS_H5_MAX_BYTES - s->data_bytes)
        return efs_fail(cause, -E2BIG, "the twin would be larger than 2 EiB; split the file");
    /* No read would ever tell that it is empty for want of its sources. */
    if (d->layout.class == EFS_H5_VIRTUAL && d->elements == 0)
        return efs_h5_open_sources(s->job, d->id, 0, UINT64_MAX, cause);
    return 0;
}

static int leave_unflattened(struct search *s, const struct efs_h5_layout *layout,
                             struct efs_error *cause)
{
    if (layout->external ||
        (layout->class == EFS_H5_VIRTUAL &&
         (s->id < 0 || efs_h5_open_sources(s->job, s->id, 0, UINT64_MAX, cause))))
        return make_unopenable(s, cause->text);
    efs_builder_note(s->job->builder, "dataset %s is left as it is: %s", s->object->path,
                     cause->text);
    return 0;
}

/* One that reaches past the original's end must not be left to read what follows in the twin. */
static bool is_flat_already(const struct efs_h5_job *job, const struct efs_h5_layout *layout)
{
    uint64_t end = efs_min(job->reader->size_bytes, job->super.end_bytes);
    if (layout->external || layout->class >= EFS_H5_CHUNKED)
        return false;
    return layout->address == EFS_H5_NOWHERE ||
           efs_max(layout->stored_bytes, 1) <=
               efs_less(end, job->user_block_bytes + layout->address);
}

static int search_dataset(struct search *s)
{
    struct efs_h5_layout layout;
    struct efs_error cause;
    if (efs_h5_parse_layout(s->job, &s->header, &layout, &cause) < 0)
        return make_unopenable(s, cause.text);
    if (is_flat_already(s->job, &layout))
        return 0;
    struct efs_h5_dataset d = {0};
    s->id = H5Oopen_by_addr(s->job->file, s->header.address);
    int rc =
        s->id < 0 ? efs_h5_library_failure(&cause) : efs_h5_describe(s->job, s->id, &d, &cause);
    if (rc == 0)
        rc = check_flat(s, &d, &cause);
    if (rc == 0)
        rc = flatten(s, &d);
    else if (layout.class == EFS_H5_CONTIGUOUS)
        rc = make_unopenable(s, cause.text);
    else
        rc = leave_unflattened(s, &layout, &cause);
    efs_h5_forget(&d);
    return rc;
}

static int search_object(struct search *s)
{
    struct efs_error cause;
    const struct efs_h5_header *h = &s->header;
    int rc = efs_h5_read_header(s->job, s->object->seen.number, &s->header, &cause);
    s->id = H5I_INVALID_HID;
    if (rc < 0) {
        s->id = H5Oopen_by_addr(s->job->file, h->address);
        if (s->id >= 0 || rc == -ENOMEM)
            return efs_fail(s->err, rc, "%s: %s", s->object->path, cause.text);
        efs_builder_note(s->job->builder, "%s: %s", s->object->path, cause.text);
        return 0;
    }
    if (efs_h5_find_message(h, EFS_H5_LINK_INFO) || efs_h5_find_message(h, EFS_H5_SYMBOL_TABLE))
        return search_group(s);
    return efs_h5_find_message(h, EFS_H5_LAYOUT) ? search_dataset(s) : 0;
}

int efs_h5_find_changes(struct efs_h5_job *job, struct efs_buffer *changes, struct efs_error *err)
{
    static struct search s;
    s = (struct search){.job = job, .err = err, .changes = changes};
    *changes = EFS_H5_BUFFER;
    efs_list_init(&s.queue);
    H5O_info_t root;
    if (H5Oget_info2(job->file, &root, H5O_INFO_BASIC) < 0)
        return efs_h5_damaged(err, "root group");
    if (efs_table_init(&s.seen) < 0 || enqueue(&s, "", "", root.addr) < 0)
        return efs_h5_no_memory(err);
    int rc = 0;
    for (uint64_t done = 0; rc == 0 && !efs_list_empty(&s.queue); done++) {
        s.object = efs_container(efs_list_pop(&s.queue), struct object, queued);
        rc = search_object(&s);
        if (s.id >= 0)
            H5Oclose(s.id);
        efs_h5_free_header(&s.header);
        job->reader->progress(job->reader, done, s.seen.count);
    }
    return rc;
}
