/* Lays out the flat twin: the original with its patches, the new blocks of headers, and the data.
 */
#include "cache/format/hdf5/twin.h"

#include <stdlib.h>
#include <string.h>

#include "cache/format/format.h"
#include "cache/format/hdf5/data.h"

#define PAGE_BYTES 4096
/* More than the kernel reads ahead, so that reading one thing never has another decoded. */
#define GAP_BYTES (2 * EFS_MIB)
#define LARGE_BYTES (256 * EFS_KIB)
#define BLOCK_ALIGNMENT 8

struct twin {
    struct efs_h5_job *job;
    struct efs_h5_change *changes; /* by address */
    size_t count;
    uint64_t original_bytes, blocks_offset, size_bytes;
    uint64_t written_bytes;
};

static uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static int compare_addresses(const void *a, const void *b)
{
    uint64_t x = ((const struct efs_h5_change *)a)->rewrite.header.address;
    uint64_t y = ((const struct efs_h5_change *)b)->rewrite.header.address;
    return (x > y) - (x < y);
}

static int lay_out(struct twin *t, struct efs_error *err)
{
    const struct efs_h5_job *job = t->job;
    t->original_bytes = efs_max(job->reader->size_bytes, job->super.end_bytes);
    /* A page that holds any of what a cut file lacks cannot be read. */
    t->blocks_offset = round_up(t->original_bytes, PAGE_BYTES) +
                       (job->reader->size_bytes < t->original_bytes ? GAP_BYTES : 0);
    uint64_t at = t->blocks_offset, taken = job->super.length;
    for (size_t i = 0; i < t->count; i++) {
        const struct efs_h5_rewrite *r = &t->changes[i].rewrite;
        if (r->header.address < taken)
            return efs_fail(err, -EBADMSG, "the header of %s overlaps another; " EFS_H5_REMEDY,
                            t->changes[i].path);
        taken = r->header.address + efs_h5_first_block_bytes(r);
        at += round_up(efs_h5_new_block_bytes(r), BLOCK_ALIGNMENT);
    }
    bool apart = true;
    for (struct efs_h5_change *c = t->changes; c < t->changes + t->count; c++) {
        if (c->data_bytes == 0)
            continue;
        bool alone = c->data_bytes >= LARGE_BYTES || c->may_fail;
        c->data_offset = round_up(at, PAGE_BYTES) + (apart || alone ? GAP_BYTES : 0);
        at = c->data_offset + c->data_bytes;
        apart = alone;
    }
    t->size_bytes = at;
    unsigned width = efs_min(job->super.address_bytes, job->super.length_bytes);
    if (width < 8 && t->size_bytes >= (UINT64_C(1) << 8 * width) - 1)
        return efs_fail(err, -ENOTSUP,
                        "its addresses of %u bytes cannot span its flat twin; use h5repack on it",
                        width);
    return 0;
}

/* The builder keeps its first failure, so the functions below need not pass it on. */
static void copy_original(struct twin *t, uint64_t end)
{
    uint64_t present = efs_clamp(t->job->reader->size_bytes, t->written_bytes, end);
    if (present > t->written_bytes)
        efs_builder_container_bytes(t->job->builder, t->written_bytes, present - t->written_bytes);
    if (present < end)
        efs_builder_fault(t->job->builder, end - present, "the file is cut short; copy it again");
    t->written_bytes = end;
}

static void skip_to(struct twin *t, uint64_t offset)
{
    efs_builder_zeros(t->job->builder, offset - t->written_bytes);
    t->written_bytes = offset;
}

static void append_superblock(struct twin *t)
{
    struct efs_h5_superblock super = t->job->super;
    struct efs_h5_cursor end = {.at = super.bytes + super.end_at, .left = super.address_bytes};
    efs_h5_store(super.bytes + super.end_at,
                 efs_h5_take(&end, super.address_bytes) + t->size_bytes - super.end_bytes,
                 super.address_bytes);
    if (super.version >= 2)
        efs_h5_seal(super.bytes, super.length);
    copy_original(t, t->job->user_block_bytes);
    efs_builder_literal(t->job->builder, super.bytes, super.length);
    t->written_bytes += super.length;
}

static int append_original(struct twin *t)
{
    append_superblock(t);
    uint64_t base = t->job->user_block_bytes, block_address = t->blocks_offset - base;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < t->count; i++) {
        const struct efs_h5_rewrite *r = &t->changes[i].rewrite;
        copy_original(t, base + r->header.address);
        rc = efs_h5_append_first_block(t->job, r, block_address);
        t->written_bytes += efs_h5_first_block_bytes(r);
        block_address += round_up(efs_h5_new_block_bytes(r), BLOCK_ALIGNMENT);
    }
    copy_original(t, t->original_bytes);
    return rc;
}

static int append_blocks(struct twin *t)
{
    skip_to(t, t->blocks_offset);
    int rc = 0;
    for (struct efs_h5_change *c = t->changes; rc == 0 && c < t->changes + t->count; c++) {
        if (c->data_bytes > 0)
            efs_h5_store((uint8_t *)c->rewrite.block.data + c->address_at,
                         c->data_offset - t->job->user_block_bytes, t->job->super.address_bytes);
        t->written_bytes += efs_h5_new_block_bytes(&c->rewrite);
        rc = efs_h5_append_new_block(t->job, &c->rewrite);
        skip_to(t, round_up(t->written_bytes, BLOCK_ALIGNMENT));
    }
    return rc;
}

static int append_datasets(struct twin *t, struct efs_error *err)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < t->count; i++) {
        const struct efs_h5_change *c = &t->changes[i];
        if (c->data_bytes == 0)
            continue;
        hid_t dataset = H5Oopen_by_addr(t->job->file, c->rewrite.header.address);
        if (dataset < 0)
            return efs_fail(err, -EBADMSG, "dataset %s: %s; " EFS_H5_REMEDY, c->path,
                            efs_h5_cause());
        skip_to(t, c->data_offset);
        rc = efs_h5_append_data(t->job, dataset, c->path, EFS_H5_AS_STORED);
        t->written_bytes += c->data_bytes;
        H5Oclose(dataset);
        t->job->reader->progress(t->job->reader, i, t->count);
    }
    return rc;
}

int efs_h5_build_twin(struct efs_h5_job *job, struct efs_error *err)
{
    static struct efs_buffer changes;
    int rc = efs_h5_find_changes(job, &changes, err);
    if (rc < 0)
        return rc;
    struct twin t = {job, (struct efs_h5_change *)changes.data,
                     .count = changes.length / sizeof *t.changes};
    efs_builder_file(job->builder, EFS_PART_TWIN, 0);
    if (t.count == 0)
        return efs_builder_container_bytes(job->builder, 0, job->reader->size_bytes);
    qsort(t.changes, t.count, sizeof *t.changes, compare_addresses);
    rc = lay_out(&t, err);
    if (rc == 0)
        rc = append_original(&t);
    if (rc == 0)
        rc = append_blocks(&t);
    return rc < 0 ? rc : append_datasets(&t, err);
}
