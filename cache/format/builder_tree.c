/* The builder's tree: which paths and links are allowed, where they go, and their final order. */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "cache/format/builder_state.h"

/* The kind of a node whose latest entry was left out. */
#define GONE UINT32_MAX

struct name {
    const char *at;
    size_t length;
};

/* Takes the next component that is neither empty nor ".". */
static bool next_name(const char **path, struct name *name)
{
    do {
        name->at = *path + strspn(*path, "/");
        name->length = strcspn(name->at, "/");
        *path = name->at + name->length;
    } while (name->length == 1 && name->at[0] == '.');
    return name->length > 0;
}

static bool is_parent(struct name name)
{
    return name.length == 2 && name.at[0] == '.' && name.at[1] == '.';
}

/* Returns why a path cannot be in the tree, or NULL and how many components it has. */
static const char *refuse_path(const char *path, unsigned *depth)
{
    *depth = 0;
    if (path[0] == '/')
        return "its name is absolute";
    if (strlen(path) > EFS_INDEX_MAX_PATH)
        return "its path is longer than 4,095 bytes";
    for (struct name name; next_name(&path, &name); ++*depth) {
        if (is_parent(name))
            return "its name has \"..\" in it";
        if (name.length > EFS_INDEX_MAX_NAME)
            return "a part of its name is longer than 255 bytes";
    }
    return NULL;
}

static uint32_t node_count(const struct efs_builder *b)
{
    return (uint32_t)(b->nodes.length / sizeof(struct efs_index_entry));
}

static struct name name_of(const struct efs_builder *b, const struct efs_index_entry *e)
{
    return (struct name){b->texts.data + e->name.at, e->name.length};
}

/* The slot that holds the node, or the free one where it belongs. */
static uint32_t *slot_of(const struct efs_builder *b, uint32_t parent, struct name name)
{
    for (uint64_t i = XXH3_64bits_withSeed(name.at, name.length, b->seed + parent);; i++) {
        uint32_t *slot = &b->slots[i & (b->slot_count - 1)];
        const struct efs_index_entry *e = efs_builder_node(b, *slot);
        if (*slot == 0 || (e->spare == parent && e->name.length == name.length &&
                           memcmp(name_of(b, e).at, name.at, name.length) == 0))
            return slot;
    }
}

/* Keeps the table at most half full. */
static int make_slot(struct efs_builder *b)
{
    if (b->error || node_count(b) < b->slot_count / 2)
        return b->error;
    free(b->slots);
    b->slot_count = efs_max(b->slot_count * 2, 64);
    b->slots = calloc(b->slot_count, sizeof *b->slots);
    if (!b->slots)
        return b->error = -ENOMEM;
    for (uint32_t i = 1; i < node_count(b); i++) {
        const struct efs_index_entry *e = efs_builder_node(b, i);
        *slot_of(b, e->spare, name_of(b, e)) = i;
    }
    return 0;
}

/* Shares the end of the latest text where it can. In a zip that is the member's view's name. */
static struct efs_index_text add_name(struct efs_builder *b, struct name name)
{
    const char *nul = b->texts.data + b->texts.length - 1;
    if (b->texts.length > sizeof(struct efs_index_header) + name.length && *nul == '\0' &&
        memcmp(nul - name.length, name.at, name.length) == 0)
        return (struct efs_index_text){(uint32_t)(nul - name.length - b->texts.data),
                                       (uint32_t)name.length};
    return efs_builder_text(b, name.at, name.length);
}

/* Finds or makes a node; 0 after a failure. */
static uint32_t child_of(struct efs_builder *b, uint32_t parent, struct name name)
{
    if (make_slot(b) < 0)
        return 0;
    uint32_t *slot = slot_of(b, parent, name);
    if (*slot)
        return *slot;
    struct efs_index_entry made = {.name = add_name(b, name), .kind = GONE, .spare = parent};
    if (efs_builder_append(b, &b->nodes, &made, sizeof made) < 0)
        return 0;
    return *slot = node_count(b) - 1;
}

/* 0 if there is no such node. */
static uint32_t find(const struct efs_builder *b, const char *path)
{
    uint32_t number = 0;
    if (!b->slots || path[0] == '/')
        return 0;
    for (struct name name; next_name(&path, &name);) {
        number = *slot_of(b, number, name);
        if (!number)
            break;
    }
    return number;
}

static void reset(struct efs_builder *b, uint32_t number, uint32_t kind, int64_t mtime_s)
{
    struct efs_index_entry *e = efs_builder_node(b, number);
    *e = (struct efs_index_entry){
        .name = e->name, .spare = e->spare, .kind = kind, .mtime_s = mtime_s};
    if (b->latest == number)
        b->latest = 0;
}

static bool has_entries(const struct efs_builder *b, uint32_t number)
{
    const struct efs_index_entry *e = efs_builder_node(b, number);
    return number == 0 || (e->kind == EFS_ENTRY_DIRECTORY && e->count != 0);
}

static void make_parent(struct efs_builder *b, uint32_t number, const char *below)
{
    const struct efs_index_entry *e = efs_builder_node(b, number);
    if (e->kind != EFS_ENTRY_DIRECTORY) {
        if (e->kind != GONE)
            efs_builder_note(b, "%s is left out: %s needs a directory of that name",
                             name_of(b, e).at, below);
        reset(b, number, EFS_ENTRY_DIRECTORY, 0);
    }
    efs_builder_node(b, number)->count = 1;
}

uint32_t efs_builder_place(struct efs_builder *b, const char *path, enum efs_index_entry_kind kind,
                           int64_t mtime_s)
{
    unsigned depth;
    const char *refusal = refuse_path(path, &depth), *rest = path;
    if (refusal)
        efs_builder_note(b, "%s is left out: %s", path, refusal);
    if (refusal || b->error)
        return 0;
    uint32_t number = 0;
    for (struct name name; next_name(&rest, &name);) {
        make_parent(b, number, path);
        number = child_of(b, number, name);
        if (!number)
            return 0;
    }
    if (!has_entries(b, number)) {
        reset(b, number, kind, mtime_s);
    } else if (kind == EFS_ENTRY_DIRECTORY) {
        efs_builder_node(b, number)->mtime_s = mtime_s;
    } else {
        efs_builder_note(b, "\"%s\" is left out: a directory has that name", path);
        return 0;
    }
    return number;
}

/* The last entry of a path wins even if it is left out, so that no stale one takes its place. */
static int forget(struct efs_builder *b, const char *path)
{
    uint32_t number = b->error ? 0 : find(b, path);
    if (number && !has_entries(b, number))
        reset(b, number, GONE, 0);
    return b->error;
}

int efs_builder_leave_out(struct efs_builder *b, const char *path, const char *reason)
{
    efs_builder_note(b, "%s is left out: %s", path, reason);
    return forget(b, path);
}

const char *efs_builder_relative(struct efs_builder *b, const char *path)
{
    if (path[0] == '/' && !b->noted_absolute) {
        efs_builder_note(b, "the leading \"/\" is dropped from names such as %s", path);
        b->noted_absolute = true;
    }
    return path + strspn(path, "/");
}

/* Cancels each ".." against the name before it. The result is no longer than `target`. */
static void resolve(const char *target, char *out)
{
    size_t length = 0, names = 0;
    for (struct name name; next_name(&target, &name);) {
        if (is_parent(name) && names > 0) {
            const char *slash = memrchr(out, '/', length);
            length = slash ? (size_t)(slash - out) : 0;
            names--;
            continue;
        }
        if (length)
            out[length++] = '/';
        memcpy(out + length, name.at, name.length);
        length += name.length;
        names += !is_parent(name);
    }
    if (length == 0)
        out[length++] = '.';
    out[length] = '\0';
}

static int add_link(struct efs_builder *b, const char *path, const char *target, int64_t mtime_s)
{
    char kept[EFS_INDEX_MAX_PATH + 1] = "";
    unsigned depth;
    bool misplaced = refuse_path(path, &depth) || depth == 0;
    uint64_t levels = misplaced ? UINT64_MAX : (uint64_t)depth - 1 + b->levels_above;
    size_t length = strlen(target);
    if (length > 0 && length < sizeof kept && target[0] != '/') {
        if (efs_index_link_stays(target, levels))
            memcpy(kept, target, length + 1);
        else
            resolve(target, kept);
    }
    if (!efs_index_link_stays(kept, levels)) {
        efs_builder_note(b, "%s is left out: it is a link to \"%s\", which is %s", path, target,
                         length == 0 || length >= sizeof kept ? "no path" : "outside");
        return forget(b, path);
    }
    uint32_t number = efs_builder_place(b, path, EFS_ENTRY_LINK, mtime_s);
    if (number)
        efs_builder_node(b, number)->text = efs_builder_text(b, kept, strlen(kept));
    return b->error;
}

int efs_builder_entry(struct efs_builder *b, const char *path, enum efs_index_entry_kind kind,
                      const char *text, int64_t mtime_s)
{
    if (kind == EFS_ENTRY_LINK)
        return add_link(b, path, text, mtime_s);
    uint32_t number = efs_builder_place(b, path, kind, mtime_s);
    if (number && text)
        efs_builder_node(b, number)->text = efs_builder_text(b, text, strlen(text));
    return b->error;
}

int efs_builder_hard_link(struct efs_builder *b, const char *path, const char *target)
{
    if (b->error)
        return b->error;
    b->latest = 0; /* its extents may be shared from here on */
    struct efs_index_entry same = *efs_builder_node(b, find(b, target));
    if (same.kind == EFS_ENTRY_LINK)
        return add_link(b, path, b->texts.data + same.text.at, same.mtime_s);
    if (same.kind != EFS_ENTRY_FILE) {
        efs_builder_note(b, "%s is left out: it is a hard link to %s, which is not a file here",
                         path, target);
        return forget(b, path);
    }
    uint32_t number = efs_builder_place(b, path, EFS_ENTRY_FILE, same.mtime_s);
    if (number) {
        struct efs_index_entry *e = efs_builder_node(b, number);
        e->size_bytes = same.size_bytes;
        e->first = same.first;
        e->count = same.count;
    }
    return b->error;
}

static int by_parent_and_name(const void *left, const void *right, void *builder)
{
    const struct efs_builder *b = builder;
    const struct efs_index_entry *l = efs_builder_node(b, *(const uint32_t *)left);
    const struct efs_index_entry *r = efs_builder_node(b, *(const uint32_t *)right);
    if (l->spare != r->spare)
        return l->spare < r->spare ? -1 : 1;
    return strcmp(name_of(b, l).at, name_of(b, r).at);
}

/* Fills `order` with the nodes that are left, and gives each directory its run of them. */
static uint32_t sort_nodes(struct efs_builder *b, uint32_t *order)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < node_count(b); i++) {
        struct efs_index_entry *e = efs_builder_node(b, i);
        if (e->kind == EFS_ENTRY_DIRECTORY)
            e->count = 0;
        if (e->kind != GONE)
            order[count++] = i;
    }
    /* A parent is older than its entries, so its own run comes before theirs. */
    qsort_r(order + 1, count - 1, sizeof *order, by_parent_and_name, b);
    for (uint32_t i = 1; i < count; i++) {
        struct efs_index_entry *parent = efs_builder_node(b, efs_builder_node(b, order[i])->spare);
        if (parent->count++ == 0)
            parent->first = i;
    }
    return count;
}

uint32_t efs_builder_write_tree(struct efs_builder *b)
{
    if (make_slot(b) < 0)
        return 0;
    uint32_t *order = b->slots; /* the table has done its work */
    uint32_t count = sort_nodes(b, order);
    b->used_bytes -= b->nodes.length;
    for (uint32_t i = 0; i < count; i++) {
        struct efs_index_entry e = *efs_builder_node(b, order[i]);
        e.spare = 0;
        efs_builder_append(b, &b->texts, &e, sizeof e);
    }
    return count;
}
