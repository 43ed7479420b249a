/* Grows the tree from a source. */
#include "cache/catalog/catalog.h"

#include <stdlib.h>

#include "cache/util/table.h"

enum {
    MAX_QUERIES_AHEAD = 128, /* under way at once, with nobody waiting */
    SIBLINGS_AT_FIRST = 32,
    SIBLINGS = 64,
    SIBLINGS_SEARCHED = 4096,
    FILES_BEFORE_A_SCAN = 4, /* a look at fewer files of a directory asks about no others */
};

struct efs_catalog {
    struct efs_monitor *monitor;
    struct efs_source *source;
    _Atomic uint64_t next_number;

    /* Guarded by the monitor. */
    struct efs_node root;
    struct efs_table queries; /* by node */
    struct efs_catalog_totals totals;
};

struct query {
    struct efs_table_entry entry;
    struct efs_catalog *catalog;
    struct efs_node *node;
    struct efs_link waiters;
    char *path;
    struct efs_listing listing;
    struct efs_request request;
};

int efs_catalog_open(struct efs_monitor *monitor, struct efs_source *source,
                     struct efs_catalog **out, struct efs_error *err)
{
    struct efs_catalog *c = malloc(sizeof *c);
    if (!c)
        return efs_fail_memory(err);
    *c = (struct efs_catalog){
        .monitor = monitor,
        .source = source,
        .next_number = 2,
        .root = {.name = "", .number = 1, .is_directory = true},
        .totals.directories = 1,
    };
    if (efs_table_init(&c->queries) < 0) {
        free(c);
        return efs_fail_memory(err);
    }
    *out = c;
    return 0;
}

void efs_catalog_close(struct efs_catalog *c)
{
    if (!c)
        return;
    efs_children_free(c->root.children);
    efs_table_free(&c->queries);
    free(c);
}

struct efs_node *efs_catalog_root(struct efs_catalog *c)
{
    return &c->root;
}

struct efs_catalog_totals efs_catalog_totals(const struct efs_catalog *c)
{
    return c->totals;
}

bool efs_catalog_knows(const struct efs_node *node)
{
    return node->is_directory ? node->children != NULL : node->version != EFS_VERSION_UNKNOWN;
}

static struct query *find_query(const struct efs_catalog *c, const struct efs_node *node)
{
    struct efs_table_entry *entry = efs_table_find(&c->queries, node, 0);
    return entry ? efs_container(entry, struct query, entry) : NULL;
}

int efs_catalog_pin(struct efs_catalog *c, struct efs_node *file,
                    const struct efs_object_info *info, struct efs_error *err)
{
    bool sized = file->size_bytes != EFS_SIZE_UNKNOWN, known = efs_catalog_knows(file);
    if ((sized && file->size_bytes != info->size_bytes) ||
        (known && file->version != info->version)) {
        char *path = efs_node_path(file);
        efs_error_set(err, -ESTALE,
                      "%s changed at the source after this mount first saw it; mount again to "
                      "read the new version",
                      path ? path : file->name);
        free(path);
        return -ESTALE;
    }
    if (known)
        return 0;
    file->version = info->version;
    if (!sized) {
        file->mtime_s = info->mtime_s;
        file->size_bytes = info->size_bytes;
        c->totals.bytes += info->size_bytes;
    }
    /* A read of the file may have brought the answer before the query did. */
    struct query *q = find_query(c, file);
    if (q)
        efs_wake_all(&q->waiters, NULL);
    return 0;
}

static void end_query(struct query *q)
{
    const struct efs_error *error = &q->request.error;
    efs_table_remove(&q->catalog->queries, &q->entry);
    q->node->unreadable = error->code < 0;
    efs_wake_all(&q->waiters, error->code < 0 ? error : NULL);
    free(q->path);
    free(q);
}

static void on_stat(struct efs_request *r)
{
    struct query *q = efs_container(r, struct query, request);
    struct efs_catalog *c = q->catalog;
    efs_monitor_enter(c->monitor);
    if (r->error.code == 0)
        efs_catalog_pin(c, q->node, &r->info, &r->error);
    end_query(q);
    efs_monitor_leave(c->monitor);
}

static struct efs_catalog_totals add_up(const struct efs_listing *listing)
{
    struct efs_catalog_totals totals = {0};
    for (size_t i = 0; i < listing->count; i++) {
        const struct efs_listing_entry *entry = &listing->entries[i];
        totals.directories += entry->is_directory;
        totals.files += !entry->is_directory;
        if (!entry->is_directory && entry->info.size_bytes != EFS_SIZE_UNKNOWN)
            totals.bytes += entry->info.size_bytes;
    }
    return totals;
}

static void on_listing(struct efs_request *r)
{
    struct query *q = efs_container(r, struct query, request);
    struct efs_catalog *c = q->catalog;
    struct efs_children *children = NULL;
    struct efs_catalog_totals added = {0};
    if (r->error.code == 0) {
        efs_listing_settle(&q->listing);
        uint64_t first_number = atomic_fetch_add(&c->next_number, q->listing.count);
        children = efs_children_make(q->node, &q->listing, first_number);
        if (children)
            added = add_up(&q->listing);
        else
            efs_fail_memory(&r->error);
    }
    efs_listing_free(&q->listing);

    efs_monitor_enter(c->monitor);
    q->node->children = children;
    c->totals.files += added.files;
    c->totals.directories += added.directories;
    c->totals.bytes += added.bytes;
    end_query(q);
    efs_monitor_leave(c->monitor);
}

static struct query *start_query(struct efs_catalog *c, struct efs_node *node, bool urgent)
{
    struct query *q = malloc(sizeof *q);
    char *path = efs_node_path(node);
    if (!q || !path) {
        free(q);
        free(path);
        return NULL;
    }
    *q = (struct query){.catalog = c, .node = node, .path = path, .listing.directory = path};
    q->request = (struct efs_request){
        .kind = node->is_directory ? EFS_REQUEST_LIST : EFS_REQUEST_STAT,
        .path = path,
        .urgent = urgent,
        .listing = &q->listing,
        .done = node->is_directory ? on_listing : on_stat,
    };
    efs_list_init(&q->waiters);
    efs_table_add(&c->queries, &q->entry, node, 0);
    c->source->ops->submit(c->source, &q->request);
    return q;
}

int efs_catalog_learn(struct efs_catalog *c, struct efs_node *node, bool urgent,
                      struct efs_waiter *waiter)
{
    struct query *q = find_query(c, node);
    if (!q)
        q = start_query(c, node, urgent);
    if (!q)
        return -ENOMEM;
    if (waiter)
        efs_list_append(&q->waiters, &waiter->link);
    return 0;
}

/* How many siblings to ask about now that a reader has come to `node`. */
static unsigned siblings_due(struct efs_node *node, struct efs_children *siblings, bool walking)
{
    if (!node->is_directory)
        return ++siblings->files_asked >= FILES_BEFORE_A_SCAN ? SIBLINGS : 0;
    if (node->visited)
        return 0;
    node->visited = true;
    if (++siblings->directories_asked > 2)
        return SIBLINGS;
    return walking ? SIBLINGS_AT_FIRST : 0;
}

void efs_catalog_look_around(struct efs_catalog *c, struct efs_node *node, bool walking)
{
    if (!node->parent)
        return;
    struct efs_children *siblings = node->parent->children;
    size_t at = (size_t)(node - siblings->nodes), count = siblings->count;
    size_t stride = at >= siblings->last_asked ? 1 : count - 1; /* forwards or backwards */
    unsigned due = siblings_due(node, siblings, walking);
    siblings->last_asked = at;

    /* A reader that found its node ready needs only the same distance kept. One that has to wait
     * may be jumping about, so that many more are asked about wherever they are. */
    bool keeping_up = efs_catalog_knows(node);
    for (size_t searched = 1; due > 0 && searched < efs_min(count, SIBLINGS_SEARCHED); searched++) {
        at = (at + stride) % count;
        struct efs_node *sibling = &siblings->nodes[at];
        if (sibling->is_directory != node->is_directory ||
            (!sibling->is_directory && sibling->size_bytes == 0))
            continue;
        bool needed =
            !efs_catalog_knows(sibling) && !sibling->unreadable && !find_query(c, sibling);
        if (needed && (c->queries.count >= MAX_QUERIES_AHEAD || !start_query(c, sibling, false)))
            return;
        due -= needed || keeping_up;
    }
}
