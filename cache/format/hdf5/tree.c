/* An HDF5 file as a tree of ordinary files. */
#include "cache/format/hdf5/tree.h"

#include <limits.h>
#include <string.h>

#include "cache/format/format.h"
#include "cache/format/hdf5/attributes.h"
#include "cache/format/hdf5/forms.h"
#include "cache/format/hdf5/names.h"
#include "cache/format/hdf5/symlinks.h"

struct tree {
    struct efs_h5_job *job;
    struct efs_error *err;
    struct efs_h5_json json;
    struct efs_h5_labelling labelling;
    struct efs_buffer stem, file;
};

/* Makes `stem`. Returns 1 if that is too long for a path. */
static int name_stem(struct tree *t, const char *path)
{
    efs_buffer_clear(&t->stem);
    efs_h5_name_path(&t->stem, t->job->file, path);
    if (t->stem.error == -ENOMEM)
        return -ENOMEM;
    if (!t->stem.error && t->stem.length < PATH_MAX)
        return 0;
    efs_builder_note(t->job->builder, "left out %.200s...: its path is too long", path);
    return 1;
}

static int name_file(struct tree *t, const char *suffix)
{
    efs_buffer_clear(&t->file);
    return efs_buffer_printf(&t->file, "%s%s", t->stem.data, suffix);
}

static int add_dataset(struct tree *t, const struct efs_h5_node *node, const char *path)
{
    int rc = efs_h5_add_forms(&t->json, node, path, t->stem.data);
    if (rc < 0 || !efs_h5_classes_fit(&t->labelling, t->job->file, node, path))
        return rc;
    rc = name_file(t, EFS_H5_BY_LABEL);
    return rc < 0 ? rc : efs_h5_classes_add(&t->labelling, path, t->file.data);
}

static int add_object(void *context, const struct efs_h5_node *node, const char *path)
{
    struct tree *t = context;
    int rc = name_stem(t, path);
    if (rc != 0)
        return rc < 0 ? rc : 0;
    if (node->kind == H5O_TYPE_DATASET)
        rc = add_dataset(t, node, path);
    else if (node->kind == H5O_TYPE_GROUP && t->stem.length > 0)
        rc = efs_builder_entry(t->job->builder, t->stem.data, EFS_ENTRY_DIRECTORY, NULL, 0);
    if (rc < 0 || node->attribute_count == 0)
        return rc;
    rc = name_file(t, EFS_H5_ATTRIBUTES);
    return rc < 0 ? rc : efs_h5_add_attributes(&t->json, node->id, path, t->file.data);
}

static int add_link(void *context, const struct efs_h5_link *link)
{
    struct tree *t = context;
    int rc = name_stem(t, link->path);
    if (rc != 0)
        return rc < 0 ? rc : 0;
    return efs_h5_add_symlinks(&t->labelling, link, t->stem.data);
}

static int add_damage(void *context, const char *path, const char *cause)
{
    struct tree *t = context;
    if (strcmp(path, "/") == 0)
        return efs_h5_unreadable(t->err, "the root group", cause);
    struct efs_error why;
    efs_h5_unreadable(&why, path, cause);
    /* It may be a dataset, whose .npy is then missing without a word. */
    efs_builder_note(t->job->builder, "%s", why.text);
    int rc = name_stem(t, path);
    if (rc != 0)
        return rc < 0 ? rc : 0;
    return efs_builder_entry(t->job->builder, t->stem.data, EFS_ENTRY_BROKEN, why.text, 0);
}

static int build_root(struct efs_h5_job *job, const char *labels, struct efs_error *err)
{
    static const struct efs_h5_visitor visitor = {add_object, add_link, add_damage};
    struct tree t = {.job = job,
                     .err = err,
                     .labelling = {.job = job, .name = labels},
                     .stem.limit = EFS_H5_PATH_BYTES,
                     .file.limit = EFS_H5_PATH_BYTES};
    efs_h5_json_init(&t.json, job);
    struct efs_h5_tour tour = {.job = job, .visitor = &visitor, .context = &t};
    int rc = efs_h5_tour_run(&tour);
    efs_h5_classes_conclude(&t.labelling);
    efs_h5_tour_free(&tour);
    efs_h5_json_free(&t.json);
    efs_buffer_free(&t.stem);
    efs_buffer_free(&t.file);
    return rc;
}

/* What follows `prefix`, or NULL. */
static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static int build_part(struct efs_h5_job *job, const char *part, struct efs_error *err)
{
    const char *labels = after(part, EFS_PART_TREE "\n");
    const char *elements = after(part, EFS_H5_PART_ELEMENTS);
    const char *classes = after(part, EFS_H5_PART_CLASSES);
    if (labels || strcmp(part, EFS_PART_TREE) == 0)
        return build_root(job, labels, err);
    if (elements)
        return efs_h5_build_elements(job, elements, err);
    return classes ? efs_h5_build_classes(job, classes, err) : 1;
}

int efs_h5_build_tree(struct efs_h5_job *job, const char *part, struct efs_error *err)
{
    struct efs_error cause = {0};
    int rc = build_part(job, part, &cause);
    if (rc >= 0)
        return rc;
    if (efs_builder_failed(job->builder))
        return rc; /* efs_builder_finish() explains it */
    if (rc == cause.code && rc != -ENOMEM)
        return efs_fail(err, rc, "%s", cause.text);
    if (rc == -ECANCELED)
        return efs_fail(err, rc, "indexing was cancelled");
    /* What has run out is the job's allowance, not the machine's memory. */
    return efs_fail(err, -E2BIG, "indexing it takes too much memory; raise --memory");
}
