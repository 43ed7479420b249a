/* HDF5 values of any type as JSON, by the rules in docs/hdf5.md. */
#ifndef EFS_FORMAT_HDF5_JSON_H
#define EFS_FORMAT_HDF5_JSON_H

#include "cache/format/hdf5/tour.h"
#include "cache/util/buffer.h"

#define EFS_H5_JSON_BYTES (64 * EFS_MIB)
#define EFS_H5_JSON_TOO_LARGE "that would take over 64 MiB"

struct efs_h5_json {
    struct efs_buffer text;
    struct efs_h5_tour targets; /* of references; run only once one is met */
    const char *fault;          /* why `text` is not whole, or NULL */
    char cause[256];
};

void efs_h5_json_init(struct efs_h5_json *json, struct efs_h5_job *job);
void efs_h5_json_free(struct efs_h5_json *json);

/* Appends nested lists of elements that were read in `type`; with a rank of 0, one element. */
void efs_h5_json_array(struct efs_h5_json *json, hid_t type, int rank, const hsize_t *dims,
                       const void *elements);

/* Appends a key and its colon, after a comma unless it is the first. */
void efs_h5_json_key(struct efs_h5_json *json, const char *name, bool is_first);

/* Makes libhdf5's latest failure the fault, unless there is one. */
void efs_h5_json_fail(struct efs_h5_json *json);

/* Makes a file of the text, or one that fails with the fault, and starts afresh. That message
 * speaks of `what`, as in "the attributes of", and `path`. Returns -ENOMEM, -ECANCELED or the
 * builder's result. */
int efs_h5_json_to_file(struct efs_h5_json *json, const char *file, const char *what,
                        const char *path);

#endif
