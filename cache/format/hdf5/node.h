/* An open group, dataset or named type, with what the tree needs to know of it. */
#ifndef EFS_FORMAT_HDF5_NODE_H
#define EFS_FORMAT_HDF5_NODE_H

#include "cache/format/hdf5/job.h"

struct efs_h5_identity {
    uint64_t file, address;
};

struct efs_h5_shape {
    int rank;
    bool is_null;   /* it has no elements, and no dimensions either */
    uint64_t count; /* of elements; UINT64_MAX for more than that */
    hsize_t dims[H5S_MAX_RANK];
};

struct efs_h5_node {
    hid_t id;
    H5O_type_t kind;
    struct efs_h5_identity identity;
    uint64_t attribute_count;
    hid_t type; /* this and the shape are a dataset's */
    struct efs_h5_shape shape;
};

/* Follows links. If it returns false, efs_h5_cause() says why, and there is nothing to close. */
bool efs_h5_node_open(hid_t location, const char *path, struct efs_h5_node *node);
/* For a dataset that the tree has named. Returns 0 or -EBADMSG. */
int efs_h5_dataset_open(const struct efs_h5_job *job, const char *path, struct efs_h5_node *node,
                        struct efs_error *err);
void efs_h5_node_close(struct efs_h5_node *node);

/* Whether it lies in the container itself, rather than behind an external link. */
static inline bool efs_h5_node_is_inside(const struct efs_h5_job *job,
                                         const struct efs_h5_node *node)
{
    return node->identity.file == job->file_number;
}

/* Sets the error for an object that libhdf5 cannot read, and returns -EBADMSG. */
int efs_h5_unreadable(struct efs_error *err, const char *path, const char *cause);

bool efs_h5_identify(hid_t object, struct efs_h5_identity *identity);

static inline bool efs_h5_same(struct efs_h5_identity a, struct efs_h5_identity b)
{
    return a.file == b.file && a.address == b.address;
}

/* Closes `space`, which may be the result of a failed call. */
bool efs_h5_take_shape(hid_t space, struct efs_h5_shape *shape);

/* a * b, or UINT64_MAX for more than that. */
static inline uint64_t efs_h5_times(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

#endif
