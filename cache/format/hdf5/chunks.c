/* Makes a dataset's table of chunks from its index. */
#include "cache/format/hdf5/chunks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/data.h"

#define PART_PREFIX "chunks "
#define MASK_BYTES 4

static int damaged(struct efs_h5_chunks *chunks)
{
    return efs_h5_damaged(chunks->walk.err, chunks->walk.what);
}

/* Where no filter changes it freely. libhdf5 would read on past the end of a short chunk. */
static bool has_wrong_size(const struct efs_h5_dataset *d, uint64_t stored_bytes, uint32_t mask)
{
    uint64_t bytes = d->chunk_bytes;
    for (unsigned i = 0; i < d->array.filter_count; i++) {
        uint32_t id = i < EFS_ARRAY_MAX_FILTERS ? d->array.filters[i].id : 0;
        if (i < H5Z_MAX_NFILTERS && (mask >> i & 1))
            continue;
        if (id == EFS_FILTER_FLETCHER32)
            bytes += EFS_FLETCHER32_BYTES;
        else if (id != EFS_FILTER_SHUFFLE)
            return false;
    }
    return stored_bytes != bytes && !(d->layout.raw_edges && stored_bytes == d->chunk_bytes);
}

/* `place` counts chunks along each axis. Those beyond the shape hold nothing that can be read. */
static int add(struct efs_h5_chunks *chunks, const uint64_t *place, uint64_t address,
               uint64_t stored_bytes, uint32_t filter_mask)
{
    const struct efs_h5_job *job = chunks->walk.job;
    const struct efs_array *array = &chunks->d->array;
    struct efs_array_chunk chunk = {0, job->user_block_bytes + address, stored_bytes, filter_mask};
    for (unsigned i = 0; i < array->rank; i++) {
        uint64_t across = efs_h5_chunks_across(array->shape[i], array->chunk[i]);
        if (place[i] >= across)
            return 0;
        chunk.number = chunk.number * across + place[i];
    }
    if (address == EFS_H5_NOWHERE || stored_bytes == 0 ||
        has_wrong_size(chunks->d, stored_bytes, filter_mask) ||
        stored_bytes > efs_less(job->super.end_bytes, chunk.address))
        return damaged(chunks);
    if (stored_bytes > UINT32_MAX)
        return efs_fail(chunks->walk.err, -ENOTSUP,
                        "it has a chunk of over 4 GiB; make them smaller with h5repack");
    if (efs_buffer_append(&chunks->table, &chunk, sizeof chunk) < 0)
        return efs_h5_no_memory(chunks->walk.err);
    return 0;
}

/* An entry is an address and, if there are filters, a size of any width and a mask. */
static int add_entry(struct efs_h5_chunks *chunks, const uint64_t *place, struct efs_h5_cursor c)
{
    uint64_t address = efs_h5_take_address(chunks->walk.job, &c);
    uint64_t stored_bytes = chunks->d->chunk_bytes, mask = 0;
    if (chunks->d->array.filter_count > 0) {
        stored_bytes = efs_h5_take(&c, efs_clamp(efs_less(c.left, MASK_BYTES), 1, 8));
        mask = efs_h5_take(&c, MASK_BYTES);
    }
    if (c.overrun || c.left > 0)
        return damaged(chunks);
    return address == EFS_H5_NOWHERE ? 0 : add(chunks, place, address, stored_bytes, mask);
}

/* Arrays number the chunks of the largest shape allowed, with the unlimited axis as the slowest. */
static bool place_of(const struct efs_h5_dataset *d, uint64_t index, uint64_t *place)
{
    unsigned slowest = 0;
    for (unsigned i = 0; i < d->array.rank; i++)
        if (d->max_shape[i] == H5S_UNLIMITED)
            slowest = i;
    for (unsigned i = d->array.rank; i-- > 0;) {
        uint64_t across = efs_h5_chunks_across(d->max_shape[i], d->array.chunk[i]);
        if (across == 0 || d->max_shape[i] < d->array.shape[i])
            return false;
        if (i != slowest) {
            place[i] = index % across;
            index /= across;
        }
    }
    place[slowest] = index;
    return true;
}

int efs_h5_add_entries(struct efs_h5_chunks *chunks, struct efs_h5_cursor *c, size_t entry_bytes,
                       uint64_t index, uint64_t count)
{
    int rc = 0;
    for (uint64_t i = 0, place[EFS_ARRAY_MAX_RANK] = {0}; rc == 0 && i < count; i++) {
        struct efs_h5_cursor entry = {.at = efs_h5_take_bytes(c, entry_bytes), entry_bytes};
        rc = place_of(chunks->d, index + i, place) ? add_entry(chunks, place, entry)
                                                   : damaged(chunks);
    }
    return rc;
}

static int visit_record_1(struct efs_h5_walk *walk, struct efs_h5_cursor c)
{
    struct efs_h5_chunks *chunks = efs_container(walk, struct efs_h5_chunks, walk);
    const struct efs_array *array = &chunks->d->array;
    uint64_t stored_bytes = efs_h5_take(&c, 4), mask = efs_h5_take(&c, MASK_BYTES);
    uint64_t place[EFS_ARRAY_MAX_RANK] = {0};
    for (unsigned i = 0; i < array->rank; i++) {
        uint64_t origin = efs_h5_take(&c, 8);
        if (origin % array->chunk[i] != 0 || origin > array->shape[i])
            return damaged(chunks);
        place[i] = origin / array->chunk[i];
    }
    if (efs_h5_take(&c, 8) != 0)
        return damaged(chunks);
    return add(chunks, place, efs_h5_take_address(walk->job, &c), stored_bytes, mask);
}

static int visit_record_2(struct efs_h5_walk *walk, struct efs_h5_cursor c)
{
    struct efs_h5_chunks *chunks = efs_container(walk, struct efs_h5_chunks, walk);
    uint64_t place[EFS_ARRAY_MAX_RANK] = {0};
    struct efs_h5_cursor entry = {.left = efs_less(c.left, sizeof *place * chunks->d->array.rank)};
    entry.at = efs_h5_take_bytes(&c, entry.left);
    for (unsigned i = 0; i < chunks->d->array.rank; i++)
        place[i] = efs_h5_take(&c, 8);
    return add_entry(chunks, place, entry);
}

static int read_single(struct efs_h5_chunks *chunks)
{
    const struct efs_h5_dataset *d = chunks->d;
    return add(chunks, (uint64_t[EFS_ARRAY_MAX_RANK]){0}, d->layout.address,
               d->array.filter_count ? d->layout.stored_bytes : d->chunk_bytes,
               d->layout.filter_mask);
}

static int read_implicit(struct efs_h5_chunks *chunks)
{
    const struct efs_h5_dataset *d = chunks->d;
    uint64_t count = efs_h5_chunks_across(d->array.shape[0], d->array.chunk[0]);
    for (unsigned i = 1; i < d->array.rank; i++)
        if (__builtin_mul_overflow(count, efs_h5_chunks_across(d->max_shape[i], d->array.chunk[i]),
                                   &count))
            return damaged(chunks);
    int rc = count > chunks->walk.job->super.end_bytes / d->chunk_bytes ? damaged(chunks) : 0;
    for (uint64_t i = 0, place[EFS_ARRAY_MAX_RANK] = {0}; rc == 0 && i < count; i++)
        rc = place_of(d, i, place)
                 ? add(chunks, place, d->layout.address + i * d->chunk_bytes, d->chunk_bytes, 0)
                 : damaged(chunks);
    return rc;
}

static int read_index(struct efs_h5_chunks *chunks)
{
    const struct efs_h5_layout *layout = &chunks->d->layout;
    switch (layout->index) {
    case EFS_H5_BTREE_1:
        chunks->walk.visit = visit_record_1;
        return efs_h5_walk_btree_1(&chunks->walk, layout->address, chunks->d->array.rank);
    case EFS_H5_BTREE_2:
        chunks->walk.visit = visit_record_2;
        return efs_h5_walk_btree_2(&chunks->walk, layout->address);
    case EFS_H5_SINGLE_CHUNK:
        return read_single(chunks);
    case EFS_H5_IMPLICIT:
        return read_implicit(chunks);
    case EFS_H5_FIXED_ARRAY:
        return efs_h5_read_fixed_array(chunks);
    default:
        return efs_h5_read_extensible_array(chunks);
    }
}

static int compare_numbers(const void *a, const void *b)
{
    const struct efs_array_chunk *x = a, *y = b;
    return (x->number > y->number) - (x->number < y->number);
}

static bool ascends(const struct efs_array_chunk *table, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (table[i - 1].number >= table[i].number)
            return false;
    return true;
}

/* The caller frees the table, also after a failure. */
static int find_chunks(struct efs_h5_job *job, const struct efs_h5_dataset *d,
                       struct efs_buffer *table, struct efs_error *err)
{
    if (d->layout.class != EFS_H5_CHUNKED || d->layout.address == EFS_H5_NOWHERE ||
        d->elements == 0)
        return 0;
    struct efs_h5_chunks chunks = {{job, "chunk index", NULL, err}, d, EFS_H5_BUFFER};
    int rc = read_index(&chunks);
    *table = chunks.table;
    struct efs_array_chunk *found = (struct efs_array_chunk *)table->data;
    size_t count = table->length / sizeof *found;
    if (rc < 0 || !found || ascends(found, count))
        return rc;
    if (d->layout.index != EFS_H5_BTREE_1)
        qsort(found, count, sizeof *found, compare_numbers);
    return ascends(found, count) ? 0 : damaged(&chunks);
}

struct efs_short_text efs_h5_chunk_table_name(const struct efs_h5_dataset *d)
{
    struct efs_short_text name;
    snprintf(name.text, sizeof name.text, PART_PREFIX "%" PRIx64, d->header.address);
    return name;
}

int efs_h5_build_chunk_table(struct efs_h5_job *job, const char *part, struct efs_error *err)
{
    if (strncmp(part, PART_PREFIX, strlen(PART_PREFIX)) != 0)
        return 1;
    hid_t dataset = H5Oopen_by_addr(job->file, strtoull(part + strlen(PART_PREFIX), NULL, 16));
    if (dataset < 0)
        return efs_h5_library_failure(err);
    struct efs_h5_dataset d;
    struct efs_buffer table = {0};
    int rc = efs_h5_describe(job, dataset, &d, err);
    if (rc == 0)
        rc = find_chunks(job, &d, &table, err);
    if (rc == 0 && table.length > 0)
        rc = efs_builder_payload(job->builder, table.data, table.length);
    efs_buffer_free(&table);
    efs_h5_forget(&d);
    return rc;
}

int efs_h5_check_chunks(struct efs_h5_job *job, hid_t dataset, struct efs_error *err)
{
    struct efs_h5_dataset d;
    struct efs_buffer table = {0};
    int rc = efs_h5_describe(job, dataset, &d, err);
    if (rc == 0 && d.layout.index == EFS_H5_BTREE_1)
        rc = find_chunks(job, &d, &table, err);
    efs_buffer_free(&table);
    efs_h5_forget(&d);
    return rc;
}

int efs_h5_expect_data(struct efs_h5_job *job, hid_t dataset, struct efs_error *err)
{
    H5O_info_t info;
    if (H5Oget_info2(dataset, &info, H5O_INFO_BASIC) >= 0 && info.fileno != job->file_number)
        return 0;
    struct efs_h5_dataset d;
    struct efs_buffer table = {0};
    int rc = efs_h5_describe(job, dataset, &d, err);
    if (rc == 0)
        rc = find_chunks(job, &d, &table, err);
    if (rc == 0 && d.layout.class == EFS_H5_CONTIGUOUS)
        efs_h5_expect(job, d.layout.address, d.layout.stored_bytes);
    const struct efs_array_chunk *chunks = (const struct efs_array_chunk *)table.data;
    for (size_t i = 0; rc == 0 && i < table.length / sizeof *chunks; i++)
        job->reader->expect(job->reader, EFS_CONTAINER_OBJECT, chunks[i].address,
                            chunks[i].stored_bytes);
    efs_buffer_free(&table);
    efs_h5_forget(&d);
    return rc;
}
