/* Lists a group. libhdf5 does the listing, one small read after another, so the structures that it
 * is about to need are first asked for together. Those hints may fail without harm. */
#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/btree.h"
#include "cache/format/hdf5/header.h"

#define WHAT "group"
#define USUAL_NODE_BYTES 512 /* of a header or a symbol node */
#define MOST_HINT_BYTES (64 * EFS_MIB)

struct link {
    size_t name_at;
    uint64_t address;
    H5L_type_t type;
};

struct listing {
    struct efs_buffer links, names;
};

static int expect_symbol_node(struct efs_h5_walk *walk, struct efs_h5_cursor entry)
{
    efs_h5_take_bytes(&entry, walk->job->super.length_bytes);
    efs_h5_expect(walk->job, efs_h5_take_address(walk->job, &entry), USUAL_NODE_BYTES);
    return 0;
}

static void expect_symbol_table(struct efs_h5_job *job, struct efs_h5_cursor message)
{
    uint64_t tree = efs_h5_take_address(job, &message), heap = efs_h5_take_address(job, &message);
    size_t length_bytes = job->super.length_bytes;
    struct efs_h5_block block = {WHAT, "HEAP", false, heap,
                                 8 + 2 * length_bytes + job->super.address_bytes};
    struct efs_h5_cursor c;
    efs_h5_expect(job, tree, USUAL_NODE_BYTES);
    if (efs_h5_read_block(job, block, &c, NULL) < 0)
        return;
    efs_h5_take_bytes(&c, 4);
    uint64_t names_bytes = efs_h5_take(&c, length_bytes);
    efs_h5_take_bytes(&c, length_bytes);
    efs_h5_expect(job, efs_h5_take_address(job, &c), efs_min(names_bytes, MOST_HINT_BYTES));
    efs_h5_walk_btree_1(&(struct efs_h5_walk){job, WHAT, expect_symbol_node, NULL}, tree, 0);
}

/* A fractal heap's blocks lie in a table whose rows double in size from the third. */
struct heap {
    uint64_t width, first_bytes, most_direct_bytes, offset_bytes;
    unsigned tables_left;
};

static void expect_heap_table(struct efs_h5_job *job, struct heap *heap, uint64_t address,
                              uint64_t rows)
{
    uint64_t children[256];
    uint64_t count = efs_min(rows * heap->width, EFS_COUNT(children));
    size_t head_bytes = 1 + job->super.address_bytes + heap->offset_bytes;
    struct efs_h5_block block = {WHAT, "FHIB", false, address,
                                 4 + head_bytes + count * job->super.address_bytes};
    struct efs_h5_cursor c;
    if (heap->tables_left == 0 || efs_h5_read_block(job, block, &c, NULL) < 0)
        return;
    heap->tables_left--;
    efs_h5_take_bytes(&c, head_bytes);
    for (size_t i = 0; i < count; i++)
        children[i] = efs_h5_take_address(job, &c);
    for (size_t i = 0; i < count && i / heap->width < 32; i++) {
        uint64_t row = i / heap->width, bytes = heap->first_bytes << efs_less(row, 1);
        if (bytes <= heap->most_direct_bytes)
            efs_h5_expect(job, children[i], bytes);
        else
            expect_heap_table(job, heap, children[i], efs_less(row, __builtin_ctzll(heap->width)));
    }
}

static int ignore_record(struct efs_h5_walk *walk, struct efs_h5_cursor record)
{
    (void)walk;
    (void)record;
    return 0;
}

static void expect_dense_links(struct efs_h5_job *job, struct efs_h5_cursor message)
{
    size_t address_bytes = job->super.address_bytes, length_bytes = job->super.length_bytes;
    bool has_order = efs_h5_take(&message, 2) & 0x100;
    efs_h5_take_bytes(&message, has_order ? 8 : 0);
    uint64_t address = efs_h5_take_address(job, &message);
    uint64_t tree = efs_h5_take_address(job, &message);
    size_t statistics_bytes = 10 + 10 * length_bytes + 2 * address_bytes;
    struct efs_h5_block block = {WHAT, "FRHP", false, address,
                                 12 + statistics_bytes + 2 * length_bytes + address_bytes};
    struct efs_h5_cursor c;
    efs_h5_expect(job, tree, USUAL_NODE_BYTES);
    if (efs_h5_read_block(job, block, &c, NULL) < 0)
        return;
    efs_h5_take_bytes(&c, statistics_bytes);
    struct heap heap = {.width = efs_h5_take(&c, 2), .tables_left = 256};
    heap.first_bytes = efs_min(efs_h5_take(&c, length_bytes), EFS_MIB);
    heap.most_direct_bytes = efs_min(efs_h5_take(&c, length_bytes), EFS_MIB);
    heap.offset_bytes = (efs_h5_take(&c, 2) + 7) / 8;
    efs_h5_take_bytes(&c, 2);
    uint64_t root = efs_h5_take_address(job, &c), rows = efs_h5_take(&c, 2);
    if (rows == 0)
        efs_h5_expect(job, root, heap.first_bytes);
    else if (heap.width > 0)
        expect_heap_table(job, &heap, root, rows);
    efs_h5_walk_btree_2(&(struct efs_h5_walk){job, WHAT, ignore_record, NULL}, tree);
}

static void expect_links(struct efs_h5_job *job, uint64_t address)
{
    struct efs_h5_header h;
    if (efs_h5_read_header(job, address, &h, NULL) == 0) {
        const struct efs_h5_message *info = efs_h5_find_message(&h, EFS_H5_LINK_INFO);
        const struct efs_h5_message *table = efs_h5_find_message(&h, EFS_H5_SYMBOL_TABLE);
        if (info)
            expect_dense_links(job, efs_h5_message_body(&h, info));
        else if (table)
            expect_symbol_table(job, efs_h5_message_body(&h, table));
    }
    efs_h5_free_header(&h);
}

static herr_t collect(hid_t group, const char *name, const H5L_info_t *info, void *context)
{
    (void)group;
    struct listing *l = context;
    struct link link = {l->names.length, info->type == H5L_TYPE_HARD ? info->u.address : 0,
                        info->type};
    efs_buffer_append(&l->links, &link, sizeof link);
    efs_buffer_append(&l->names, name, strlen(name) + 1);
    return l->links.error || l->names.error ? -1 : 0;
}

static int compare_names(const void *a, const void *b, void *names)
{
    return strcmp((const char *)names + ((const struct link *)a)->name_at,
                  (const char *)names + ((const struct link *)b)->name_at);
}

/* Names that libhdf5 would not write could give two objects one path. */
static bool has_sound_names(const struct link *links, size_t count, char *names)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = names + links[i].name_at;
        if (!name[0] || strchr(name, '/') ||
            (i > 0 && compare_names(&links[i - 1], &links[i], names) == 0)) {
            H5Epush2(H5E_DEFAULT, __FILE__, __func__, __LINE__, H5E_ERR_CLS, H5E_LINK, H5E_BADVALUE,
                     "a name in the group is repeated or invalid");
            return false;
        }
    }
    return true;
}

int efs_h5_each_link(struct efs_h5_job *job, hid_t group, efs_h5_visit *visit, void *context)
{
    H5O_info_t info;
    if (H5Oget_info2(group, &info, H5O_INFO_BASIC) < 0)
        return -EBADMSG;
    bool in_container = info.fileno == job->file_number;
    if (in_container)
        expect_links(job, info.addr);
    struct listing l = {EFS_H5_BUFFER, EFS_H5_BUFFER};
    int rc = H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, collect, &l) < 0 ? -EBADMSG : 0;
    struct link *links = (struct link *)l.links.data;
    size_t count = rc == 0 ? l.links.length / sizeof *links : 0;
    if (count > 0)
        qsort_r(links, count, sizeof *links, compare_names, l.names.data);
    if (!has_sound_names(links, count, l.names.data))
        rc = -EBADMSG;
    for (size_t i = 0; rc == 0 && in_container && i < count; i++)
        if (links[i].type == H5L_TYPE_HARD)
            efs_h5_expect(job, links[i].address, USUAL_NODE_BYTES);
    for (size_t i = 0; rc >= 0 && i < count; i++)
        rc = visit(context, l.names.data + links[i].name_at, links[i].type, links[i].address);
    efs_buffer_free(&l.links);
    efs_buffer_free(&l.names);
    return rc < 0 ? rc : 0;
}
