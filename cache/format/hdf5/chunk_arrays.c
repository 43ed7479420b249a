/* Reads the two chunk indexes that are arrays. Each first lists its *runs*, the blocks and pages
 * that hold entries, so that those are all asked for at once. */
#include "cache/format/hdf5/chunks.h"

#define TAG_BYTES 2 /* after a block's signature: its version and its client */
#define MOST_INDEX_BITS 62
#define MOST_PAGE_BITS 32

struct run {
    struct efs_h5_block block;
    uint64_t index, count; /* its entries, which are the last thing in it */
};

struct array {
    struct efs_h5_chunks *chunks;
    struct efs_h5_job *job;
    size_t entry_bytes;
    size_t head_bytes; /* of a data block, up to its entries */
    uint64_t page_entries;
    struct efs_buffer runs;
};

static int damaged(const struct array *a)
{
    return efs_h5_damaged(a->chunks->walk.err, a->chunks->walk.what);
}

static struct efs_h5_block block_at(const struct array *a, const char *signature, uint64_t address,
                                    uint64_t unsealed_bytes)
{
    return (struct efs_h5_block){a->chunks->walk.what, signature, true, address,
                                 unsealed_bytes + EFS_H5_CHECKSUM_BYTES};
}

static int read_block(const struct array *a, struct efs_h5_block block, struct efs_h5_cursor *c)
{
    return efs_h5_read_block(a->job, block, c, a->chunks->walk.err);
}

/* A page has no signature, and nothing before its entries. */
static void add_run(struct array *a, const char *signature, uint64_t address, uint64_t index,
                    uint64_t count)
{
    uint64_t bytes = (signature ? a->head_bytes : 0) + count * a->entry_bytes;
    struct run run = {block_at(a, signature, address, bytes), index, count};
    if (address == EFS_H5_NOWHERE)
        return;
    efs_buffer_append(&a->runs, &run, sizeof run);
    efs_h5_expect(a->job, address, run.block.length);
}

/* Adds those of a block's pages whose bits are set, from `first_bit`. */
static void add_pages(struct array *a, uint64_t address, uint64_t index, uint64_t count,
                      const uint8_t *bits, uint64_t first_bit)
{
    uint64_t page_bytes = a->page_entries * a->entry_bytes + EFS_H5_CHECKSUM_BYTES;
    for (uint64_t done = 0, bit = first_bit; done < count; done += a->page_entries, bit++) {
        if (bits[bit / 8] & 0x80 >> bit % 8)
            add_run(a, NULL, address, index + done, efs_min(a->page_entries, count - done));
        address += page_bytes;
    }
}

static int read_runs(struct array *a, int rc)
{
    const struct run *runs = (const struct run *)a->runs.data;
    size_t count = a->runs.length / sizeof *runs;
    if (rc == 0 && a->runs.error)
        rc = efs_h5_no_memory(a->chunks->walk.err);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        struct efs_h5_cursor c;
        rc = read_block(a, runs[i].block, &c);
        if (rc < 0)
            break;
        efs_h5_take_bytes(&c, c.left - runs[i].count * a->entry_bytes);
        rc = efs_h5_add_entries(a->chunks, &c, a->entry_bytes, runs[i].index, runs[i].count);
        a->job->reader->progress(a->job->reader, i, count);
    }
    efs_buffer_free(&a->runs);
    return rc;
}

static struct array new_array(struct efs_h5_chunks *chunks)
{
    struct efs_h5_job *job = chunks->walk.job;
    return (struct array){
        .chunks = chunks,
        .job = job,
        .head_bytes = EFS_H5_SIGNATURE_BYTES + TAG_BYTES + job->super.address_bytes,
        .runs = EFS_H5_BUFFER,
    };
}

static int list_fixed_runs(struct array *a, uint64_t address, uint64_t count)
{
    if (count <= a->page_entries) {
        add_run(a, "FADB", address, 0, count);
        return 0;
    }
    uint64_t bits_bytes = (efs_h5_chunks_across(count, a->page_entries) + 7) / 8;
    struct efs_h5_block block = block_at(a, "FADB", address, a->head_bytes + bits_bytes);
    struct efs_h5_cursor c;
    int rc = read_block(a, block, &c);
    if (rc == 0)
        add_pages(a, address + block.length, 0, count, c.at + c.left - bits_bytes, 0);
    return rc;
}

int efs_h5_read_fixed_array(struct efs_h5_chunks *chunks)
{
    struct array a = new_array(chunks);
    size_t length_bytes = a.job->super.length_bytes;
    struct efs_h5_cursor c;
    int rc = read_block(
        &a, block_at(&a, "FAHD", chunks->d->layout.address, a.head_bytes + 2 + length_bytes), &c);
    if (rc < 0)
        return rc;
    efs_h5_take_bytes(&c, TAG_BYTES);
    a.entry_bytes = efs_h5_take(&c, 1);
    uint64_t page_bits = efs_h5_take(&c, 1), count = efs_h5_take(&c, length_bytes);
    uint64_t address = efs_h5_take_address(a.job, &c);
    if (address == EFS_H5_NOWHERE)
        return 0;
    if (page_bits > MOST_PAGE_BITS || count > a.job->super.end_bytes)
        return damaged(&a);
    a.page_entries = UINT64_C(1) << page_bits;
    return read_runs(&a, list_fixed_runs(&a, address, count));
}

/* After the entries in its index block, an extensible array is a series of *groups* of data blocks,
 * whose number and size double by turns. The index block points to the blocks of the first groups,
 * and for each later group to a block that points to them. */
struct group {
    uint64_t address, index, blocks, block_entries;
};

static uint64_t pages_in_block(const struct array *a, const struct group *g)
{
    return g->block_entries > a->page_entries ? g->block_entries / a->page_entries : 0;
}

static uint64_t page_bits_bytes(const struct array *a, const struct group *g)
{
    return g->blocks * ((pages_in_block(a, g) + 7) / 8);
}

static struct efs_h5_block group_block(const struct array *a, const struct group *g)
{
    return block_at(a, "EASB", g->address,
                    a->head_bytes + page_bits_bytes(a, g) +
                        g->blocks * a->job->super.address_bytes);
}

/* `bits` is NULL if the blocks have no pages. */
static void list_blocks(struct array *a, const struct group *g, struct efs_h5_cursor *addresses,
                        const uint8_t *bits)
{
    for (uint64_t i = 0; i < g->blocks; i++) {
        uint64_t address = efs_h5_take_address(a->job, addresses);
        uint64_t index = g->index + i * g->block_entries;
        if (!bits)
            add_run(a, "EADB", address, index, g->block_entries);
        else if (address != EFS_H5_NOWHERE)
            add_pages(a, address + a->head_bytes + EFS_H5_CHECKSUM_BYTES, index, g->block_entries,
                      bits, i * pages_in_block(a, g));
    }
}

static int list_group(struct array *a, const struct group *g)
{
    struct efs_h5_cursor c;
    int rc = read_block(a, group_block(a, g), &c);
    if (rc < 0)
        return rc;
    efs_h5_take_bytes(&c, a->head_bytes - EFS_H5_SIGNATURE_BYTES);
    const uint8_t *bits = efs_h5_take_bytes(&c, page_bits_bytes(a, g));
    list_blocks(a, g, &c, pages_in_block(a, g) ? bits : NULL);
    return 0;
}

struct extensible {
    uint64_t index_bits, own_entries, least_entries, least_blocks, address;
};

static int list_extensible_runs(struct array *a, const struct extensible *e)
{
    unsigned groups = 1 + e->index_bits - __builtin_ctzll(e->least_entries);
    unsigned own_groups = 2 * __builtin_ctzll(e->least_blocks);
    if (own_groups > groups)
        return damaged(a);
    uint64_t addresses = 2 * (e->least_blocks - 1) + groups - own_groups;
    uint64_t bytes =
        a->head_bytes + e->own_entries * a->entry_bytes + addresses * a->job->super.address_bytes;
    struct efs_h5_cursor c;
    int rc = read_block(a, block_at(a, "EAIB", e->address, bytes), &c);
    if (rc < 0)
        return rc;
    efs_h5_take_bytes(&c, a->head_bytes - EFS_H5_SIGNATURE_BYTES);
    rc = efs_h5_add_entries(a->chunks, &c, a->entry_bytes, 0, e->own_entries);
    a->head_bytes += (e->index_bits + 7) / 8; /* the other blocks say where they begin */

    struct group later[MOST_INDEX_BITS + 1], g = {.index = e->own_entries};
    size_t later_count = 0;
    for (unsigned i = 0; i < groups; i++, g.index += g.blocks * g.block_entries) {
        g.blocks = UINT64_C(1) << i / 2;
        g.block_entries = e->least_entries << (i + 1) / 2;
        if (i < own_groups) {
            list_blocks(a, &g, &c, NULL);
        } else if ((g.address = efs_h5_take_address(a->job, &c)) != EFS_H5_NOWHERE) {
            efs_h5_expect(a->job, g.address, group_block(a, &g).length);
            later[later_count++] = g;
        }
    }
    for (size_t i = 0; rc == 0 && i < later_count; i++)
        rc = list_group(a, &later[i]);
    return rc;
}

int efs_h5_read_extensible_array(struct efs_h5_chunks *chunks)
{
    struct array a = new_array(chunks);
    size_t statistics_bytes = 6 * (size_t)a.job->super.length_bytes;
    struct efs_h5_cursor c;
    int rc = read_block(
        &a, block_at(&a, "EAHD", chunks->d->layout.address, a.head_bytes + 6 + statistics_bytes),
        &c);
    if (rc < 0)
        return rc;
    struct extensible e;
    efs_h5_take_bytes(&c, TAG_BYTES);
    a.entry_bytes = efs_h5_take(&c, 1);
    e.index_bits = efs_h5_take(&c, 1);
    e.own_entries = efs_h5_take(&c, 1);
    e.least_entries = efs_h5_take(&c, 1);
    e.least_blocks = efs_h5_take(&c, 1);
    uint64_t page_bits = efs_h5_take(&c, 1);
    efs_h5_take_bytes(&c, statistics_bytes);
    e.address = efs_h5_take_address(a.job, &c);
    if (e.address == EFS_H5_NOWHERE)
        return 0;
    if (e.index_bits > MOST_INDEX_BITS || page_bits > MOST_PAGE_BITS ||
        __builtin_popcountll(e.least_entries) != 1 || __builtin_popcountll(e.least_blocks) != 1 ||
        e.least_entries >> e.index_bits > 0)
        return damaged(&a);
    a.page_entries = UINT64_C(1) << page_bits;
    return read_runs(&a, list_extensible_runs(&a, &e));
}
