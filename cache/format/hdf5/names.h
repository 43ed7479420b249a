/* What objects, rows and labels are called in the tree. No two of them get the same name. */
#ifndef EFS_FORMAT_HDF5_NAMES_H
#define EFS_FORMAT_HDF5_NAMES_H

#include "cache/format/hdf5/node.h"
#include "cache/util/buffer.h"

/* What may follow an object's name. */
#define EFS_H5_NPY ".npy"
#define EFS_H5_JSON ".json"
#define EFS_H5_TEXT ".txt"
#define EFS_H5_BINARY ".bin"
#define EFS_H5_ATTRIBUTES ".attrs.json"
#define EFS_H5_BY_LABEL ".by-label"

/* The limit of a buffer that holds a path or two. */
#define EFS_H5_PATH_BYTES (64 * EFS_KIB)

/* Appends the place in the tree of `path`, which leads from the root of the file that holds
 * `location`. The root's is empty. A name that could clash with a neighbour's is taken to do so if
 * `location` is negative. */
void efs_h5_name_path(struct efs_buffer *out, hid_t location, const char *path);

/* Appends the text of a symbolic link at `from` that leads to `to`. */
void efs_h5_name_link(struct efs_buffer *out, const char *from, const char *to);

/* The width to which the numbers below `count` are padded. */
unsigned efs_h5_name_digits(uint64_t count);

/* Appends the indices of the element with that place in C order, as in "07_3". */
void efs_h5_name_element(struct efs_buffer *out, const struct efs_h5_shape *shape, uint64_t number);

/* Appends the name of the directory for a label that is text. It never begins with "%=". */
void efs_h5_name_label(struct efs_buffer *out, const char *label, size_t length);

/* The ending, one that ImageFolder knows, for bytes that begin like an image; or else NULL. */
#define EFS_H5_MAGIC_BYTES 12
const char *efs_h5_name_image(const void *bytes, size_t length);

#endif
