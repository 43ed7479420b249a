/* Every link of a file, once. */
#include "cache/format/hdf5/tour.h"

#include <stdlib.h>
#include <string.h>

#include "cache/util/buffer.h"

#define LONGEST_PATH (8 * EFS_KIB)

struct place {
    struct efs_table_entry entry;
    struct efs_link link;
    char path[];
};

struct listing {
    struct efs_h5_tour *tour;
    hid_t group;
    const char *group_path;
    struct efs_buffer path;
    bool is_counted;
};

static struct place *find(const struct efs_h5_tour *t, uint64_t address)
{
    struct efs_table_entry *entry = efs_table_find(&t->by_address, NULL, address);
    return entry ? efs_container(entry, struct place, entry) : NULL;
}

static int remember(struct efs_h5_tour *t, uint64_t address, const char *path, bool is_group)
{
    size_t size = strlen(path) + 1;
    struct place *place = malloc(sizeof *place + size);
    if (!place)
        return -ENOMEM;
    memcpy(place->path, path, size);
    efs_table_add(&t->by_address, &place->entry, NULL, address);
    efs_list_append(is_group ? &t->groups : &t->others, &place->link);
    return 0;
}

static int report_damage(struct efs_h5_tour *t, const char *path)
{
    return t->visitor ? t->visitor->damage(t->context, path, efs_h5_cause()) : 0;
}

/* Closes the node. */
static int visit_object(struct efs_h5_tour *t, struct efs_h5_node *node, const char *path)
{
    int rc = remember(t, node->identity.address, path, node->kind == H5O_TYPE_GROUP);
    if (rc == 0 && t->visitor)
        rc = t->visitor->object(t->context, node, path);
    efs_h5_node_close(node);
    return rc;
}

static int visit_link(struct efs_h5_tour *t, struct efs_h5_link *link, uint64_t address)
{
    const struct place *first = link->type == H5L_TYPE_HARD ? find(t, address) : NULL;
    if (first || link->type != H5L_TYPE_HARD) {
        link->first_path = first ? first->path : NULL;
        return t->visitor ? t->visitor->link(t->context, link) : 0;
    }
    struct efs_h5_node node;
    if (!efs_h5_node_open(link->group, link->name, &node))
        return report_damage(t, link->path);
    return visit_object(t, &node, link->path);
}

/* A group's links are counted only once they are listed, since by then that fetches nothing. */
static int report_progress(struct listing *l)
{
    struct efs_h5_tour *t = l->tour;
    H5G_info_t info;
    if (!l->is_counted && H5Gget_info(l->group, &info) >= 0)
        t->links_known += info.nlinks;
    l->is_counted = true;
    t->links_known = efs_max(t->links_known, ++t->links_done);
    return t->job->reader->progress(t->job->reader, t->links_done, t->links_known);
}

static int visit_listed(void *context, const char *name, H5L_type_t type, uint64_t address)
{
    struct listing *l = context;
    struct efs_h5_job *job = l->tour->job;
    efs_buffer_clear(&l->path);
    if (efs_buffer_printf(&l->path, "%s/%s", l->group_path[1] ? l->group_path : "", name) ==
        -ENOMEM)
        return -ENOMEM;
    /* libhdf5 writes no link named ".", and would open the group itself for one. */
    if (l->path.error || strcmp(name, ".") == 0) {
        if (l->tour->visitor)
            efs_builder_note(job->builder, "left out \"%.80s\" in %.200s: %s", name, l->group_path,
                             l->path.error ? "its path is over 8 KiB long" : "that is not a name");
        return 0;
    }
    struct efs_h5_link link = {.group = l->group, .name = name, .path = l->path.data, .type = type};
    int rc = visit_link(l->tour, &link, address);
    return rc < 0 ? rc : report_progress(l);
}

static int visit_group(struct efs_h5_tour *t, const char *path)
{
    hid_t group = H5Gopen2(t->job->file, path, H5P_DEFAULT);
    if (group < 0)
        return report_damage(t, path);
    struct listing listing = {t, group, path, .path.limit = LONGEST_PATH};
    int rc = efs_h5_each_link(t->job, group, visit_listed, &listing);
    if (rc == -EBADMSG)
        rc = report_damage(t, path);
    efs_buffer_free(&listing.path);
    H5Gclose(group);
    return rc;
}

static int visit_all(struct efs_h5_tour *t)
{
    struct efs_h5_node root;
    if (efs_table_init(&t->by_address) < 0)
        return -ENOMEM;
    if (!efs_h5_node_open(t->job->file, "/", &root))
        return report_damage(t, "/");
    int rc = visit_object(t, &root, "/");
    for (struct efs_link *next; rc == 0 && (next = efs_list_pop(&t->groups));) {
        efs_list_append(&t->others, next);
        rc = visit_group(t, efs_container(next, struct place, link)->path);
    }
    return rc;
}

int efs_h5_tour_run(struct efs_h5_tour *t)
{
    if (!t->started) {
        t->started = true;
        efs_list_init(&t->groups);
        efs_list_init(&t->others);
        t->result = visit_all(t);
    }
    return t->result;
}

const char *efs_h5_tour_find(struct efs_h5_tour *t, uint64_t address)
{
    const struct place *place = efs_h5_tour_run(t) == 0 ? find(t, address) : NULL;
    return place ? place->path : NULL;
}

static void free_places(struct efs_link *head)
{
    efs_list_each_safe (link, head)
        free(efs_container(link, struct place, link));
}

void efs_h5_tour_free(struct efs_h5_tour *t)
{
    if (!t->started)
        return;
    free_places(&t->groups);
    free_places(&t->others);
    efs_table_free(&t->by_address);
}
