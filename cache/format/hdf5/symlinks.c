/* Soft, external and second hard links, as symbolic links. */
#include "cache/format/hdf5/symlinks.h"

#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/forms.h"
#include "cache/format/hdf5/names.h"

#define VALUE_BYTES (16 * EFS_KIB)

struct linking {
    struct efs_h5_labelling *labelling;
    struct efs_h5_job *job;
    const struct efs_h5_link *link;
    const char *stem;
    struct efs_buffer path;   /* of the target, in its own file */
    struct efs_buffer target; /* its stem, from the root of this tree */
};

static int leave_out(const struct linking *l, const char *reason)
{
    efs_builder_note(l->job->builder, "left out the link %s: %s", l->link->path, reason);
    return 1;
}

/* The target's file is a directory beside this one's. Like libhdf5, this looks there for a file
 * whose absolute name cannot be opened, which here is every one. */
static int aim_outside(struct linking *l, const char *value, size_t size)
{
    const char *file, *path;
    if (H5Lunpack_elink_val(value, size, NULL, &file, &path) < 0)
        return leave_out(l, "it is damaged");
    if (l->job->levels_above == 0)
        return leave_out(l, "it leads to another file; mount their directory with --expand");
    efs_buffer_printf(&l->target, "../%s/", *file == '/' ? strrchr(file, '/') + 1 : file);
    efs_buffer_printf(&l->path, "%s%s", *path == '/' ? "" : "/", path);
    return 0;
}

/* Makes `path`, and the start of `target`. Returns 1 if the link is left out. */
static int aim(struct linking *l)
{
    const struct efs_h5_link *link = l->link;
    char value[VALUE_BYTES + 1] = "";
    if (link->type == H5L_TYPE_HARD)
        return efs_buffer_printf(&l->path, "%s", link->first_path);
    if (link->type != H5L_TYPE_SOFT && link->type != H5L_TYPE_EXTERNAL)
        return leave_out(l, "it is of a kind that its writer has defined");
    if (H5Lget_val(link->group, link->name, value, VALUE_BYTES, H5P_DEFAULT) < 0)
        return leave_out(l, efs_h5_cause());
    if (value[VALUE_BYTES - 2] != '\0')
        return leave_out(l, "its target is too long");
    if (link->type == H5L_TYPE_EXTERNAL)
        return aim_outside(l, value, VALUE_BYTES);
    int directory = *value == '/' ? 0 : (int)(strlen(link->path) - strlen(link->name));
    return efs_buffer_printf(&l->path, "%.*s%s", directory, link->path, value);
}

/* With `is_real`, the entry is a directory of classes instead. */
static int add_form(const struct linking *l, const char *suffix, bool is_real)
{
    struct efs_buffer from = {.limit = EFS_H5_PATH_BYTES}, to = from, text = from;
    int rc = -ENOMEM;
    if (efs_buffer_printf(&from, "%s%s", l->stem, suffix) == 0 &&
        efs_buffer_printf(&to, "%s%s", l->target.data, suffix) == 0) {
        efs_h5_name_link(&text, from.data, to.data);
        if (is_real)
            rc = efs_h5_classes_add(l->labelling, l->link->path, from.data);
        else if (!text.error)
            rc = efs_builder_entry(l->job->builder, from.data, EFS_ENTRY_LINK, text.data, 0);
    }
    efs_buffer_free(&from);
    efs_buffer_free(&to);
    efs_buffer_free(&text);
    return rc;
}

/* Labels beside the link come before those beside its target. */
static int add_by_label(const struct linking *l, const struct efs_h5_node *node, hid_t location)
{
    struct efs_h5_labelling *labelling = l->labelling;
    if (!labelling->name)
        return 0;
    if (efs_h5_node_is_inside(l->job, node) &&
        !efs_h5_classes_agree(labelling, l->link->path, l->path.data) &&
        efs_h5_classes_fit(labelling, l->job->file, node, l->link->path))
        return add_form(l, EFS_H5_BY_LABEL, true);
    if (location >= 0 && efs_h5_classes_fit(labelling, location, node, l->path.data))
        return add_form(l, EFS_H5_BY_LABEL, false);
    return 0;
}

static int add_forms(const struct linking *l, const struct efs_h5_node *node, hid_t location)
{
    struct efs_h5_forms forms = {.has_directory = node->kind == H5O_TYPE_GROUP};
    if (node->kind == H5O_TYPE_DATASET)
        forms = efs_h5_forms_of(node);
    int rc = forms.has_directory ? add_form(l, "", false) : 0;
    if (rc == 0 && forms.suffix)
        rc = add_form(l, forms.suffix, false);
    if (rc == 0 && node->attribute_count > 0)
        rc = add_form(l, EFS_H5_ATTRIBUTES, false);
    return rc == 0 ? add_by_label(l, node, location) : rc;
}

/* Something in the file from whose root `path` leads; negative if a further link has left that. */
static hid_t find_location(const struct linking *l, const struct efs_h5_node *node)
{
    if (l->link->type != H5L_TYPE_EXTERNAL)
        return l->job->file;
    struct efs_h5_node again;
    if (!node || !efs_h5_node_open(node->id, l->path.data, &again))
        return -1;
    bool same = efs_h5_same(node->identity, again.identity);
    efs_h5_node_close(&again);
    return same ? node->id : -1;
}

static int add_links(struct linking *l)
{
    struct efs_h5_node node;
    bool is_open = efs_h5_node_open(l->link->group, l->link->name, &node);
    hid_t location = find_location(l, is_open ? &node : NULL);
    /* A link that dangles must not come to rest on a file that stands for something else. */
    efs_h5_name_path(&l->target, is_open ? location : -1, l->path.data);
    int rc = l->target.error == -E2BIG ? leave_out(l, "its target is too long") : l->target.error;
    if (rc == 0)
        rc = is_open ? add_forms(l, &node, location) : add_form(l, "", false);
    if (is_open)
        efs_h5_node_close(&node);
    return rc;
}

int efs_h5_add_symlinks(struct efs_h5_labelling *labelling, const struct efs_h5_link *link,
                        const char *stem)
{
    struct linking l = {labelling,
                        labelling->job,
                        link,
                        stem,
                        .path.limit = EFS_H5_PATH_BYTES,
                        .target.limit = EFS_H5_PATH_BYTES / 2};
    int rc = aim(&l);
    if (rc == 0)
        rc = l.path.error ? l.path.error : add_links(&l);
    efs_buffer_free(&l.path);
    efs_buffer_free(&l.target);
    return rc > 0 ? 0 : rc;
}
