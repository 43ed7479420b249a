/* An open group, dataset or named type. */
#include "cache/format/hdf5/node.h"

#include <string.h>

#include "cache/format/hdf5/raw.h"

static bool describe(hid_t object, struct efs_h5_node *node)
{
    H5O_info_t info;
    if (H5Oget_info2(object, &info, H5O_INFO_BASIC | H5O_INFO_NUM_ATTRS) < 0)
        return false;
    node->kind = info.type;
    node->identity = (struct efs_h5_identity){.file = info.fileno, .address = info.addr};
    node->attribute_count = info.num_attrs;
    return true;
}

bool efs_h5_identify(hid_t object, struct efs_h5_identity *identity)
{
    struct efs_h5_node node;
    if (!describe(object, &node))
        return false;
    *identity = node.identity;
    return true;
}

bool efs_h5_take_shape(hid_t space, struct efs_h5_shape *shape)
{
    if (space < 0)
        return false;
    shape->is_null = H5Sget_simple_extent_type(space) == H5S_NULL;
    shape->rank = H5Sget_simple_extent_ndims(space);
    bool known = shape->rank >= 0 && shape->rank <= H5S_MAX_RANK &&
                 H5Sget_simple_extent_dims(space, shape->dims, NULL) >= 0;
    H5Sclose(space);
    shape->count = !shape->is_null;
    for (int i = 0; known && i < shape->rank; i++)
        shape->count = efs_h5_times(shape->count, shape->dims[i]);
    return known;
}

static bool describe_dataset(struct efs_h5_node *node)
{
    node->type = H5Dget_type(node->id);
    return node->type >= 0 && efs_h5_take_shape(H5Dget_space(node->id), &node->shape);
}

bool efs_h5_node_open(hid_t location, const char *path, struct efs_h5_node *node)
{
    *node = (struct efs_h5_node){.id = H5Oopen(location, path, H5P_DEFAULT), .type = -1};
    if (node->id < 0)
        return false;
    if (describe(node->id, node) && (node->kind != H5O_TYPE_DATASET || describe_dataset(node)))
        return true;
    /* Closing would forget the cause. */
    hid_t cause = H5Eget_current_stack();
    efs_h5_node_close(node);
    H5Eset_current_stack(cause);
    return false;
}

int efs_h5_unreadable(struct efs_error *err, const char *path, const char *cause)
{
    return efs_fail(err, -EBADMSG, "cannot read %s: %s; %s" EFS_H5_REMEDY, path, cause,
                    strstr(cause, "version number")
                        ? "if a newer HDF5 wrote it, build epochfs with that one; else "
                        : "");
}

int efs_h5_dataset_open(const struct efs_h5_job *job, const char *path, struct efs_h5_node *node,
                        struct efs_error *err)
{
    if (!efs_h5_node_open(job->file, path, node))
        return efs_h5_unreadable(err, path, efs_h5_cause());
    if (node->kind == H5O_TYPE_DATASET)
        return 0;
    efs_h5_node_close(node);
    return efs_h5_unreadable(err, path, "it is not a dataset");
}

void efs_h5_node_close(struct efs_h5_node *node)
{
    if (node->type >= 0)
        H5Tclose(node->type);
    H5Oclose(node->id);
}
