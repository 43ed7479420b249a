/* Walks the two kinds of B-tree, a level at a time. */
#include "cache/format/hdf5/btree.h"

#include <string.h>

#include <xxhash.h>

#define USUAL_CHILDREN 64
#define CHUNK_KEY_HEAD_BYTES 8 /* its size and filter mask; its coordinates follow */
#define NODE_2_FRAME_BYTES 10  /* signature, version, type and checksum */
#define MAX_DEPTH 32

struct node {
    uint64_t address;
    uint64_t known; /* from its parent: the hash of its last key (1), or its record count (2) */
};

struct level {
    struct efs_h5_walk *walk;
    unsigned depth; /* 0 for leaves */
    const struct node *nodes;
    size_t count;
    struct efs_buffer children;
    uint64_t node_bytes; /* at most, or usually */
};

static void add_child(struct level *l, uint64_t address, uint64_t known)
{
    efs_buffer_append(&l->children, &(struct node){address, known}, sizeof(struct node));
    efs_h5_expect(l->walk->job, address, l->node_bytes);
}

static int descend(struct level *l, struct node root, int (*read_node)(struct level *l, size_t i))
{
    struct efs_reader *reader = l->walk->job->reader;
    /* No node is smaller than its frame, which bounds a tree whose nodes share children. */
    l->children = (struct efs_buffer){.limit = (l->walk->job->size_bytes / NODE_2_FRAME_BYTES + 1) *
                                               sizeof(struct node)};
    add_child(l, root.address, root.known);
    int rc = 0;
    for (; rc == 0 && l->children.length > 0; l->depth--) {
        struct efs_buffer nodes = l->children;
        l->children = (struct efs_buffer){.limit = nodes.limit};
        l->nodes = (const struct node *)nodes.data;
        l->count = nodes.length / sizeof *l->nodes;
        for (size_t i = 0; rc == 0 && !l->children.error && i < l->count; i++) {
            rc = read_node(l, i);
            reader->progress(reader, i, l->count);
        }
        if (rc == 0 && l->children.error)
            rc = l->children.error == -ENOMEM ? efs_h5_no_memory(l->walk->err)
                                              : efs_h5_damaged(l->walk->err, l->walk->what);
        efs_buffer_free(&nodes);
    }
    efs_buffer_free(&l->children);
    return rc;
}

struct tree_1 {
    struct level level;
    bool of_chunks;
    size_t key_bytes;
};

static uint64_t hash_key(const struct tree_1 *t, const uint8_t *key)
{
    /* The last coordinate, of the bytes in an element, says nothing. */
    return t->of_chunks ? XXH3_64bits(key + CHUNK_KEY_HEAD_BYTES,
                                      t->key_bytes - CHUNK_KEY_HEAD_BYTES - sizeof(uint64_t))
                        : 0;
}

/* The key that closes a tree is past every chunk, or has no size. */
static bool is_key_of_chunk(const struct tree_1 *t, const uint8_t *key)
{
    static const uint8_t zero[sizeof(uint64_t)];
    return t->of_chunks && memcmp(key, zero, sizeof(uint32_t)) != 0 &&
           memcmp(key + t->key_bytes - sizeof zero, zero, sizeof zero) == 0;
}

/* These nodes have no checksum, and a lost child would read as fill values. So whatever a node
 * repeats of its parent and its neighbours is compared. */
static int read_node_1(struct level *l, size_t i)
{
    struct tree_1 *t = efs_container(l, struct tree_1, level);
    struct efs_h5_walk *walk = l->walk;
    struct efs_h5_job *job = walk->job;
    size_t entry_bytes = t->key_bytes + job->super.address_bytes;
    struct efs_h5_block block = {walk->what, "TREE", false, l->nodes[i].address,
                                 8 + 2 * job->super.address_bytes};
    struct efs_h5_cursor c;
    int rc = efs_h5_read_block(job, block, &c, walk->err);
    if (rc < 0)
        return rc;
    uint64_t type = efs_h5_take(&c, 1), depth = efs_h5_take(&c, 1), count = efs_h5_take(&c, 2);
    uint64_t left = efs_h5_take_address(job, &c), right = efs_h5_take_address(job, &c);
    bool root = l->depth == UINT32_MAX, last = i + 1 == l->count;
    if (root)
        l->depth = depth;
    if (type != t->of_chunks || depth != l->depth || (count == 0 && (!root || depth > 0)) ||
        left != (i > 0 ? l->nodes[i - 1].address : EFS_H5_NOWHERE) ||
        right != (last ? EFS_H5_NOWHERE : l->nodes[i + 1].address))
        return efs_h5_damaged(walk->err, walk->what);
    if (count == 0)
        return 0;

    block = (struct efs_h5_block){walk->what, .address = block.address + block.length,
                                  .length = count * entry_bytes + t->key_bytes};
    rc = efs_h5_read_block(job, block, &c, walk->err);
    if (rc < 0)
        return rc;
    const uint8_t *last_key = c.at + count * entry_bytes;
    if (last ? is_key_of_chunk(t, last_key) : hash_key(t, last_key) != l->nodes[i].known)
        return efs_h5_damaged(walk->err, walk->what);
    for (; rc == 0 && count > 0; count--) {
        struct efs_h5_cursor entry = {.at = efs_h5_take_bytes(&c, entry_bytes), entry_bytes};
        if (depth == 0) {
            rc = walk->visit(walk, entry);
        } else {
            efs_h5_take_bytes(&entry, t->key_bytes);
            add_child(l, efs_h5_take_address(job, &entry), hash_key(t, c.at));
        }
    }
    return rc;
}

int efs_h5_walk_btree_1(struct efs_h5_walk *walk, uint64_t address, unsigned chunk_rank)
{
    const struct efs_h5_superblock *super = &walk->job->super;
    struct tree_1 t = {
        .level = {.walk = walk, .depth = UINT32_MAX},
        .of_chunks = chunk_rank > 0,
        .key_bytes = chunk_rank ? CHUNK_KEY_HEAD_BYTES + sizeof(uint64_t) * (chunk_rank + 1)
                                : super->length_bytes,
    };
    t.level.node_bytes = (USUAL_CHILDREN + 2) * (t.key_bytes + super->address_bytes);
    return descend(&t.level, (struct node){.address = address}, read_node_1);
}

struct tree_2 {
    struct level level;
    size_t record_bytes, count_bytes;
    size_t pointer_bytes[MAX_DEPTH + 1]; /* to a child, in a node of each depth */
    uint64_t records_left;
};

static size_t width_of(uint64_t most)
{
    return (63 - __builtin_clzll(most | 1)) / 8 + 1;
}

/* A pointer holds counts of records, each as wide as the most that could lie below it. */
static void size_pointers(struct tree_2 *t, size_t address_bytes)
{
    uint64_t room = efs_less(t->level.node_bytes, NODE_2_FRAME_BYTES);
    uint64_t most_below = room / t->record_bytes;
    t->count_bytes = width_of(most_below);
    for (unsigned depth = 1; depth <= t->level.depth; depth++) {
        size_t pointer = address_bytes + t->count_bytes + (depth > 1 ? width_of(most_below) : 0);
        uint64_t most = efs_less(room, pointer) / (t->record_bytes + pointer);
        most_below = (most + 1) * most_below + most;
        t->pointer_bytes[depth] = pointer;
    }
}

static int read_node_2(struct level *l, size_t i)
{
    struct tree_2 *t = efs_container(l, struct tree_2, level);
    struct efs_h5_walk *walk = l->walk;
    uint64_t count = l->nodes[i].known, pointer_bytes = t->pointer_bytes[l->depth];
    if (count > t->records_left || count > l->node_bytes)
        return efs_h5_damaged(walk->err, walk->what);
    t->records_left -= count;
    struct efs_h5_block block = {walk->what, l->depth ? "BTIN" : "BTLF", true, l->nodes[i].address,
                                 NODE_2_FRAME_BYTES + count * t->record_bytes +
                                     (count + 1) * pointer_bytes};
    struct efs_h5_cursor c;
    int rc = efs_h5_read_block(walk->job, block, &c, walk->err);
    if (rc < 0)
        return rc;
    efs_h5_take_bytes(&c, 2);
    for (uint64_t r = 0; rc == 0 && r < count; r++)
        rc = walk->visit(walk, (struct efs_h5_cursor){.at = efs_h5_take_bytes(&c, t->record_bytes),
                                                      .left = t->record_bytes});
    for (uint64_t p = 0; l->depth > 0 && p <= count; p++) {
        struct efs_h5_cursor pointer = {.at = efs_h5_take_bytes(&c, pointer_bytes), pointer_bytes};
        uint64_t address = efs_h5_take_address(walk->job, &pointer);
        add_child(l, address, efs_h5_take(&pointer, t->count_bytes));
    }
    return rc;
}

int efs_h5_walk_btree_2(struct efs_h5_walk *walk, uint64_t address)
{
    const struct efs_h5_superblock *super = &walk->job->super;
    struct efs_h5_block block = {walk->what, "BTHD", true, address,
                                 22 + super->address_bytes + super->length_bytes};
    struct efs_h5_cursor c;
    int rc = efs_h5_read_block(walk->job, block, &c, walk->err);
    if (rc < 0)
        return rc;
    struct tree_2 t = {.level.walk = walk};
    efs_h5_take_bytes(&c, 2);
    t.level.node_bytes = efs_h5_take(&c, 4);
    t.record_bytes = efs_h5_take(&c, 2);
    t.level.depth = efs_h5_take(&c, 2);
    efs_h5_take_bytes(&c, 2);
    struct node root = {.address = efs_h5_take_address(walk->job, &c)};
    root.known = efs_h5_take(&c, 2);
    t.records_left = efs_h5_take(&c, super->length_bytes);
    if (t.record_bytes == 0 || t.level.depth > MAX_DEPTH ||
        t.records_left > super->end_bytes / t.record_bytes)
        return efs_h5_damaged(walk->err, walk->what);
    size_pointers(&t, super->address_bytes);
    if (root.address != EFS_H5_NOWHERE)
        rc = descend(&t.level, root, read_node_2);
    return rc == 0 && t.records_left > 0 ? efs_h5_damaged(walk->err, walk->what) : rc;
}
