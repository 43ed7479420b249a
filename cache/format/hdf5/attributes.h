/* An object's attributes as one JSON file. */
#ifndef EFS_FORMAT_HDF5_ATTRIBUTES_H
#define EFS_FORMAT_HDF5_ATTRIBUTES_H

#include "cache/format/hdf5/json.h"

/* Adds `file` for the object at `path`. Returns as efs_h5_json_to_file() does. */
int efs_h5_add_attributes(struct efs_h5_json *json, hid_t object, const char *path,
                          const char *file);

#endif
