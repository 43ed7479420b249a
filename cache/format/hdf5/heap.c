/* Where the elements of a variable-length dataset lie in the container.
 *
 * The dataset holds a reference for each: a length, the address of a heap collection, and a number
 * in that. libhdf5 would fetch each collection whole, one after the other, and does not tell
 * offsets. So the references are read as they are, and only the collections' headers are walked. */
#include "cache/format/hdf5/heap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/names.h"

#define BLOCK_BYTES (16 * EFS_KIB)
#define SHARED_COLLECTION_BYTES (64 * EFS_KIB) /* libhdf5 adds no object to a larger one */
#define COLLECTIONS_AHEAD 512

struct reference {
    uint64_t collection;
    uint32_t object;
    struct efs_h5_element *element;
};

struct survey {
    const struct efs_h5_reading *reading;
    struct efs_reader *reader;
    efs_h5_element_visit *visit;
    void *context;
    size_t address_bytes, size_bytes; /* of the file's addresses and sizes */
    size_t header_bytes;              /* of a collection, and of an object */
    uint64_t item_bytes;

    uint64_t wanted_from, wanted_to; /* soon to be expected */
};

static uint64_t little_endian(const uint8_t *bytes, size_t length)
{
    uint64_t value = 0;
    for (size_t i = efs_min(length, sizeof value); i-- > 0;)
        value = value << 8 | bytes[i];
    return value;
}

static uint64_t padded(uint64_t length)
{
    return (length + 7) & ~UINT64_C(7);
}

static void flush_wanted(struct survey *s)
{
    if (s->wanted_to > s->wanted_from)
        s->reader->expect(s->reader, EFS_CONTAINER_OBJECT, s->wanted_from,
                          s->wanted_to - s->wanted_from);
    s->wanted_from = s->wanted_to = 0;
}

/* Ranges in the same block or the next become one. */
static void want(struct survey *s, uint64_t from, uint64_t to)
{
    if (s->wanted_to == 0 || from < s->wanted_from ||
        from / BLOCK_BYTES > (s->wanted_to - 1) / BLOCK_BYTES + 1) {
        flush_wanted(s);
        s->wanted_from = from;
    }
    s->wanted_to = efs_max(s->wanted_to, to);
}

static const struct reference *next_collection(const struct reference *r,
                                               const struct reference *end)
{
    uint64_t collection = r->collection;
    while (r < end && r->collection == collection)
        r++;
    return r;
}

/* Objects follow each other by number, so the lengths tell where their headers should be, as far as
 * all are ours. This only guides the fetching. Returns the next collection's first reference. */
static const struct reference *want_collection(struct survey *s, const struct reference *r,
                                               const struct reference *end)
{
    const struct reference *next = next_collection(r, end);
    uint64_t start = r->collection, at = start + s->header_bytes;
    want(s, start, at);
    for (uint32_t object = 1; r < next && r->object == object; r++, object++) {
        want(s, at, at + s->header_bytes + EFS_H5_MAGIC_BYTES);
        at += s->header_bytes + padded(r->element->length);
    }
    uint64_t limit =
        efs_min(start + SHARED_COLLECTION_BYTES, next < end ? next->collection : UINT64_MAX);
    if (r < next && at < limit)
        want(s, at, limit);
    return next;
}

/* False past the container's end. */
static bool peek(struct survey *s, uint64_t offset, size_t length, uint8_t *into)
{
    return s->reader->read(s->reader, EFS_CONTAINER_OBJECT, offset, length, into, NULL) == 0;
}

static const struct reference *first_of_object(const struct reference *r,
                                               const struct reference *end, uint32_t object)
{
    while (r < end) {
        const struct reference *middle = r + (end - r) / 2;
        if (middle->object < object)
            r = middle + 1;
        else
            end = middle;
    }
    return r;
}

static void place_element(struct survey *s, struct efs_h5_element *e, uint64_t offset)
{
    size_t length = efs_min(e->length, EFS_H5_MAGIC_BYTES);
    uint8_t start[EFS_H5_MAGIC_BYTES];
    if (!peek(s, offset, length, start) || e->length > s->reader->size_bytes - offset)
        return;
    e->offset = offset;
    e->image_suffix = efs_h5_name_image(start, length);
    e->is_damaged = false;
}

/* The references are those of one collection. What it does not find stays damaged. */
static void walk_collection(struct survey *s, const struct reference *first,
                            const struct reference *end)
{
    uint8_t header[16]; /* up to the part of a size that counts */
    if (!peek(s, first->collection, sizeof header, header) || memcmp(header, "GCOL\1", 5) != 0)
        return;
    uint64_t size = little_endian(header + 8, s->size_bytes);
    size_t missing = (size_t)(end - first);
    for (uint64_t at = s->header_bytes; missing > 0 && at + s->header_bytes <= size;) {
        if (!peek(s, first->collection + at, sizeof header, header))
            return;
        uint32_t object = little_endian(header, 2);
        uint64_t length = little_endian(header + 8, s->size_bytes);
        at += s->header_bytes;
        if (object == 0 || length > size - at || length > s->reader->size_bytes)
            return;
        for (const struct reference *r = first_of_object(first, end, object);
             missing > 0 && r < end && r->object == object; r++, missing--) {
            if (r->element->length == length)
                place_element(s, r->element, first->collection + at);
        }
        at += padded(length);
    }
}

static int by_place(const void *left, const void *right)
{
    const struct reference *a = left, *b = right;
    if (a->collection != b->collection)
        return a->collection < b->collection ? -1 : 1;
    return (a->object > b->object) - (a->object < b->object);
}

static int locate(struct survey *s, struct reference *references, size_t count, uint64_t done)
{
    qsort(references, count, sizeof *references, by_place);
    const struct reference *ahead = references, *end = references + count;
    size_t lead = 0;
    for (const struct reference *r = references, *next; r < end; r = next, lead--) {
        /* In bursts, so that neighbours share a request. */
        if (lead <= COLLECTIONS_AHEAD * 7 / 8 && ahead < end) {
            for (; lead < COLLECTIONS_AHEAD && ahead < end; lead++)
                ahead = want_collection(s, ahead, end);
            flush_wanted(s);
            int rc = s->reader->progress(s->reader, done + (uint64_t)(r - references),
                                         s->reading->dataset->shape.count);
            if (rc < 0)
                return rc;
        }
        next = next_collection(r, end);
        walk_collection(s, r, next);
    }
    return 0;
}

static size_t reference_bytes(const struct survey *s)
{
    return 4 + s->address_bytes + 4;
}

/* Returns whether there is anything to look for. */
static bool parse_reference(const struct survey *s, const uint8_t *raw, struct reference *r)
{
    uint64_t address = little_endian(raw + 4, s->address_bytes);
    r->element->length = efs_h5_times(little_endian(raw, 4), s->item_bytes);
    r->element->is_damaged = r->element->length > 0;
    r->collection = address + s->reading->job->user_block_bytes;
    r->object = little_endian(raw + 4 + s->address_bytes, 4);
    return r->element->length > 0 && r->element->length < s->reader->size_bytes &&
           address < s->reader->size_bytes;
}

static int visit_references(void *context, uint64_t first, size_t count, const void *raw)
{
    struct survey *s = context;
    struct efs_h5_element *elements = calloc(count, sizeof *elements);
    struct reference *references = calloc(count, sizeof *references);
    int rc = elements && references ? 0 : -ENOMEM;
    size_t sought = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        elements[i].number = first + i;
        references[sought].element = &elements[i];
        sought +=
            parse_reference(s, (const uint8_t *)raw + i * reference_bytes(s), &references[sought]);
    }
    if (rc == 0)
        rc = locate(s, references, sought, first);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = s->visit(s->context, &elements[i]);
    free(references);
    free(elements);
    return rc;
}

/* A conversion that changes nothing, so that H5Dread() gives references from any layout. */
static herr_t keep_reference(hid_t from, hid_t to, H5T_cdata_t *data, size_t count, size_t stride,
                             size_t background_stride, void *buffer, void *background,
                             hid_t transfer)
{
    (void)from, (void)to, (void)count, (void)stride, (void)background_stride, (void)buffer;
    (void)background, (void)transfer;
    if (data->command == H5T_CONV_INIT)
        data->need_bkg = H5T_BKG_NO;
    return 0;
}

static int survey_heap(struct survey *s)
{
    static bool is_registered;
    s->address_bytes = s->reading->job->super.address_bytes;
    s->size_bytes = s->reading->job->super.length_bytes;
    s->header_bytes = padded(8 + s->size_bytes);

    hid_t raw = H5Tcreate(H5T_OPAQUE, reference_bytes(s));
    if (!is_registered) {
        /* It is chosen by class, and strings of variable length are of the class of sequences. */
        hid_t sequence = H5Tvlen_create(H5T_NATIVE_UCHAR);
        is_registered = H5Tregister(H5T_PERS_SOFT, "reference", sequence, raw, keep_reference) >= 0;
        H5Tclose(sequence);
    }
    int rc = efs_h5_each_slab(s->reading, raw, visit_references, s);
    H5Tclose(raw);
    return rc;
}

static int visit_values(void *context, uint64_t first, size_t count, const void *values)
{
    struct survey *s = context;
    hid_t type = s->reading->dataset->type;
    bool is_string = H5Tget_class(type) == H5T_STRING;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        hvl_t value = is_string ? efs_h5_string_at(type, (char *const *)values + i)
                                : ((const hvl_t *)values)[i];
        struct efs_h5_element e = {first + i, value.len * s->item_bytes, .bytes = value.p};
        e.image_suffix = efs_h5_name_image(e.bytes, e.length);
        rc = s->visit(s->context, &e);
    }
    return rc;
}

static bool is_virtual(hid_t dataset)
{
    hid_t properties = H5Dget_create_plist(dataset);
    bool is = H5Pget_layout(properties) == H5D_VIRTUAL;
    H5Pclose(properties);
    return is;
}

int efs_h5_each_element(const struct efs_h5_reading *reading, efs_h5_element_visit *visit,
                        void *context)
{
    const struct efs_h5_node *dataset = reading->dataset;
    struct survey s = {reading, reading->job->reader, visit, context, .item_bytes = 1};
    if (H5Tget_class(dataset->type) == H5T_VLEN) {
        hid_t item = H5Tget_super(dataset->type);
        s.item_bytes = H5Tget_size(item);
        H5Tclose(item);
    }
    if (is_virtual(dataset->id))
        return efs_h5_each_slab(reading, dataset->type, visit_values, &s);
    return survey_heap(&s);
}

int efs_h5_append_element(const struct efs_h5_reading *reading, const struct efs_h5_element *e)
{
    struct efs_builder *b = reading->job->builder;
    if (e->is_damaged)
        return efs_builder_fault(b, efs_min(e->length, reading->job->reader->size_bytes),
                                 "row %" PRIu64 " of %s is not where its reference points; the "
                                 "file is damaged or cut short, so copy it again",
                                 e->number, reading->path);
    return e->bytes ? efs_builder_literal(b, e->bytes, e->length)
                    : efs_builder_container_bytes(b, e->offset, e->length);
}
