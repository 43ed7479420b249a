/* Walks the B+trees of an LMDB 0.9 file, believing nothing that it reads. */
#include "cache/store/audit.h"

#include <lmdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if MDB_VERSION_MAJOR != 0 || MDB_VERSION_MINOR != 9
#error "this file knows the page layout of LMDB 0.9 only"
#endif

#define FILE_MAGIC 0xBEEFC0DE
#define FILE_VERSION 1
#define LARGEST_PAGE 32768
#define META_PAGES 2
#define NO_PAGE SIZE_MAX
#define MAX_DEPTH 16
#define KEY_ORDER_FLAGS 0x7E
#define NODE_OVERFLOWS 1
#define CACHE_SLOTS 61
#define MERGE_REACH 2                  /* pages on each side that deletions may merge with */
#define UNWRITTEN_BYTES (16 * EFS_MIB) /* last pages that were freed at once are never written */

enum {
    BRANCH = 1,
    LEAF = 2,
    OVERFLOW = 4,
    META = 8
};

struct page {
    size_t number;
    uint16_t unused, kind;
    union {
        struct {
            uint16_t gap_start, gap_end; /* between the offsets and the nodes */
        };
        uint32_t overflow_pages;
    };
    uint16_t offsets[];
};

struct __attribute__((packed)) node {
    uint32_t value_bytes; /* in a branch, with `flags`, the child's number */
    uint16_t flags, key_bytes;
    uint8_t key[]; /* then the value, or the number of its first page */
};

struct tree {
    uint32_t page_bytes; /* in the first tree only */
    uint16_t flags, depth;
    size_t counts[4], root;
};

struct meta {
    uint32_t magic, version;
    size_t address, map_bytes;
    struct tree free, main;
    size_t last_page, commit;
};

struct efs_audit {
    int fd;
    size_t page_bytes;
    struct meta meta;
    struct efs_audit_totals totals;
    size_t cached[CACHE_SLOTS]; /* numbers of the checked pages in `cache`; 0 for none */
    char *cache;
};

size_t efs_audit_page_bytes(void)
{
    return efs_min(getpagesize(), LARGEST_PAGE);
}

static size_t pages_for(size_t value_bytes)
{
    return (sizeof(struct page) + value_bytes - 1) / efs_audit_page_bytes() + 1;
}

size_t efs_audit_piece_pages(void)
{
    return pages_for(EFS_PIECE_BYTES);
}

uint64_t efs_audit_file_offset(const void *value, const void *neighbour)
{
    size_t page_bytes = efs_audit_page_bytes();
    const struct page *leaf = (const struct page *)((uintptr_t)neighbour & ~(page_bytes - 1));
    return (uint64_t)leaf->number * page_bytes + (uint64_t)((intptr_t)value - (intptr_t)leaf);
}

static bool read_exactly(int fd, void *into, size_t length, size_t page_number, size_t skip)
{
    return pread(fd, into, length, (off_t)(page_number * efs_audit_page_bytes() + skip)) ==
           (ssize_t)length;
}

static bool is_sound_tree(const struct tree *tree, unsigned flags)
{
    return (tree->flags & KEY_ORDER_FLAGS) == flags && tree->depth <= MAX_DEPTH &&
           (tree->root == NO_PAGE) == (tree->depth == 0);
}

static bool read_meta(int fd, struct meta *out)
{
    struct stat st;
    struct meta metas[META_PAGES];
    if (fstat(fd, &st) < 0)
        return false;
    for (size_t i = 0; i < META_PAGES; i++) {
        size_t words[(sizeof(struct page) + sizeof *out) / sizeof(size_t)];
        struct page header;
        struct meta *m = &metas[i];
        if (!read_exactly(fd, words, sizeof words, i, 0))
            return false;
        memcpy(&header, words, sizeof header);
        memcpy(m, (char *)words + sizeof header, sizeof *m);
        if (header.kind != META || m->magic != FILE_MAGIC || m->version != FILE_VERSION ||
            m->address != 0 || m->free.page_bytes != efs_audit_page_bytes() ||
            (m->commit != 0 && m->commit % META_PAGES != i) || m->last_page < META_PAGES - 1 ||
            m->last_page > (st.st_size + UNWRITTEN_BYTES) / efs_audit_page_bytes() ||
            !is_sound_tree(&m->free, MDB_INTEGERKEY) || !is_sound_tree(&m->main, 0))
            return false;
    }
    bool second = metas[1].commit > metas[0].commit;
    *out = metas[second];
    return out->commit - metas[!second].commit <= 1;
}

bool efs_audit_file(int fd)
{
    struct meta meta;
    return read_meta(fd, &meta);
}

static size_t node_count(const struct page *p)
{
    return (p->gap_start - sizeof *p) / sizeof p->offsets[0];
}

static const struct node *node_at(const struct page *p, size_t index)
{
    return (const struct node *)((const char *)p + p->offsets[index]);
}

static size_t child_of(const struct page *p, size_t index)
{
    const struct node *n = node_at(p, index);
    return (size_t)(n->value_bytes | (uint64_t)n->flags << 32);
}

static size_t word_at(const uint8_t *bytes)
{
    size_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static int compare_key(const struct node *n, const uint8_t *key, size_t length)
{
    int order = memcmp(n->key, key, efs_min(n->key_bytes, length));
    return order ? order : (int)n->key_bytes - (int)length;
}

static size_t node_bytes(const struct page *p, const struct node *n)
{
    size_t bytes = sizeof *n + n->key_bytes;
    if (p->kind == LEAF)
        bytes += n->flags == NODE_OVERFLOWS ? sizeof(size_t) : n->value_bytes;
    return bytes + bytes % 2;
}

/* The free tree is keyed by commit numbers, the main tree by bytes. */
static bool are_in_order(const struct node *before, const struct node *after, bool by_number)
{
    return by_number ? word_at(before->key) < word_at(after->key)
                     : compare_key(before, after->key, after->key_bytes) < 0;
}

static bool has_sound_nodes(const struct page *p, size_t page_bytes, bool by_number)
{
    size_t filled = 0, first_key = p->kind == BRANCH; /* a branch's first key means nothing */
    for (size_t i = 0; i < node_count(p); i++) {
        size_t at = p->offsets[i];
        if (at < p->gap_end || at % 2 || at + sizeof(struct node) > page_bytes)
            return false;
        const struct node *n = node_at(p, i);
        filled += node_bytes(p, n);
        if (node_bytes(p, n) > page_bytes - at || n->key_bytes > EFS_KEY_CHUNK_BYTES ||
            (p->kind == LEAF && n->flags > NODE_OVERFLOWS) ||
            (i >= first_key && by_number && n->key_bytes != sizeof(size_t)) ||
            (i > first_key && !are_in_order(node_at(p, i - 1), n, by_number)))
            return false;
    }
    return filled == page_bytes - p->gap_end;
}

static bool is_in_file(const struct efs_audit *a, size_t number)
{
    return number >= META_PAGES && number <= a->meta.last_page;
}

static bool read_page(const struct efs_audit *a, size_t number, unsigned height, bool by_number,
                      struct page *p)
{
    return is_in_file(a, number) && read_exactly(a->fd, p, a->page_bytes, number, 0) &&
           p->number == number && p->kind == (height > 1 ? BRANCH : LEAF) &&
           p->gap_start > sizeof *p && p->gap_start % 2 == 0 && p->gap_start <= p->gap_end &&
           p->gap_end <= a->page_bytes && has_sound_nodes(p, a->page_bytes, by_number);
}

static size_t overflow_of(const struct node *n)
{
    return word_at(n->key + n->key_bytes);
}

/* When it frees a long value, LMDB takes the pages to free from the value's own header. */
static bool has_sound_overflow(const struct efs_audit *a, const struct node *n)
{
    struct page header;
    return is_in_file(a, overflow_of(n)) &&
           read_exactly(a->fd, &header, sizeof header, overflow_of(n), 0) &&
           header.number == overflow_of(n) && header.kind == OVERFLOW &&
           header.overflow_pages >= pages_for(n->value_bytes) &&
           (n->key_bytes == sizeof(size_t) || header.overflow_pages == efs_audit_piece_pages()) &&
           is_in_file(a, header.number + header.overflow_pages - 1);
}

/* A list holds its length and then page numbers, falling. */
static bool count_free_list(struct efs_audit *a, const uint8_t *list, size_t list_bytes,
                            struct efs_free_space *space)
{
    if (list_bytes < sizeof(size_t) || word_at(list) >= list_bytes / sizeof(size_t))
        return false;
    size_t count = word_at(list), previous = NO_PAGE, adjacent = 0;
    size_t piece_pages = efs_audit_piece_pages();
    for (size_t i = 1; i <= count; i++) {
        size_t number = word_at(list + i * sizeof(size_t));
        if (!is_in_file(a, number) || number >= previous)
            return false;
        adjacent = number + 1 == previous ? adjacent + 1 : 1;
        if (adjacent == piece_pages) {
            space->pieces++;
            adjacent = 0;
        }
        previous = number;
    }
    space->pages += count;
    return true;
}

static bool check_free_node(struct efs_audit *a, const struct node *n)
{
    size_t commit = word_at(n->key);
    struct efs_free_space *space = commit < a->meta.commit ? &a->totals.ripe : &a->totals.unripe;
    if (commit == 0 || commit > a->meta.commit)
        return false;
    if (n->flags != NODE_OVERFLOWS)
        return count_free_list(a, n->key + n->key_bytes, n->value_bytes, space);
    uint8_t *list = has_sound_overflow(a, n) ? malloc(n->value_bytes) : NULL;
    bool sound = list &&
                 read_exactly(a->fd, list, n->value_bytes, overflow_of(n), sizeof(struct page)) &&
                 count_free_list(a, list, n->value_bytes, space);
    free(list);
    return sound;
}

static struct page *slot_at(const struct efs_audit *a, size_t slot)
{
    return (struct page *)(a->cache + slot * a->page_bytes);
}

/* Borrows one slot of the still empty cache for each level. */
static bool check_free_tree(struct efs_audit *a, size_t number, unsigned height)
{
    struct page *p = slot_at(a, height);
    bool sound = read_page(a, number, height, true, p);
    a->totals.checked_pages++;
    for (size_t i = 0; sound && i < node_count(p); i++)
        sound = height > 1 ? check_free_tree(a, child_of(p, i), height - 1)
                           : check_free_node(a, node_at(p, i));
    return sound;
}

bool efs_audit_begin(struct efs_audit *a, int fd)
{
    a->fd = fd;
    memset(a->cached, 0, sizeof a->cached);
    if (!read_meta(fd, &a->meta))
        return false;
    a->totals =
        (struct efs_audit_totals){.depth = a->meta.main.depth, .file_pages = a->meta.last_page + 1};
    return a->meta.free.depth == 0 || check_free_tree(a, a->meta.free.root, a->meta.free.depth);
}

/* A checked page of the main tree, valid until the next call, or NULL. */
static const struct page *visit(struct efs_audit *a, size_t number, unsigned height)
{
    size_t slot = number % CACHE_SLOTS;
    struct page *p = slot_at(a, slot);
    if (number != 0 && a->cached[slot] == number)
        return p->kind == (height > 1 ? BRANCH : LEAF) ? p : NULL;
    a->totals.checked_pages++;
    a->cached[slot] = read_page(a, number, height, false, p) ? number : 0;
    return a->cached[slot] ? p : NULL;
}

/* The last node whose key is not above `key`, or else the first. */
static size_t search(const struct page *p, const struct efs_record_key *key)
{
    size_t low = 0, high = node_count(p);
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (compare_key(node_at(p, middle), key->bytes, key->length) <= 0)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static bool visit_neighbours(struct efs_audit *a, const struct page *parent, size_t index,
                             unsigned height)
{
    size_t numbers[2 * MERGE_REACH + 1], count = 0;
    size_t end = efs_min(index + MERGE_REACH + 1, node_count(parent));
    for (size_t i = index - efs_min(index, MERGE_REACH); i < end; i++)
        numbers[count++] = child_of(parent, i);
    while (count > 0)
        if (!visit(a, numbers[--count], height))
            return false;
    return true;
}

bool efs_audit_key(struct efs_audit *a, const struct efs_record_key *key, bool deleting)
{
    size_t number = a->meta.main.root;
    for (unsigned height = a->meta.main.depth; height > 0; height--) {
        const struct page *p = visit(a, number, height);
        if (!p)
            return false;
        size_t index = search(p, key);
        if (height == 1) {
            const struct node *n = node_at(p, index);
            return n->flags != NODE_OVERFLOWS || compare_key(n, key->bytes, key->length) != 0 ||
                   has_sound_overflow(a, n);
        }
        number = child_of(p, index);
        if (deleting && !visit_neighbours(a, p, index, height - 1))
            return false;
    }
    return true;
}

const struct efs_audit_totals *efs_audit_totals(const struct efs_audit *a)
{
    return &a->totals;
}

struct efs_audit *efs_audit_new(void)
{
    struct efs_audit *a = calloc(1, sizeof *a);
    char *cache = malloc(CACHE_SLOTS * efs_audit_page_bytes());
    if (!a || !cache) {
        free(cache);
        free(a);
        return NULL;
    }
    a->page_bytes = efs_audit_page_bytes();
    a->cache = cache;
    return a;
}

void efs_audit_free(struct efs_audit *a)
{
    if (a)
        free(a->cache);
    free(a);
}
