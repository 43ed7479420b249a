/* An object's attributes as one JSON file. */
#include "cache/format/hdf5/attributes.h"

#include <stdlib.h>

#include "cache/format/hdf5/slab.h"

static void put_elements(struct efs_h5_json *json, hid_t attribute, hid_t type,
                         const struct efs_h5_shape *shape)
{
    uint64_t bytes = efs_h5_times(shape->count, H5Tget_size(type));
    if (bytes > EFS_H5_JSON_BYTES) {
        json->fault = EFS_H5_JSON_TOO_LARGE;
        return;
    }
    void *elements = calloc(1, bytes + 1);
    if (!elements) {
        json->text.error = -ENOMEM;
    } else if (bytes > 0 && H5Aread(attribute, type, elements) < 0) {
        efs_h5_json_fail(json);
    } else {
        efs_h5_json_array(json, type, shape->rank, shape->dims, elements);
        efs_h5_reclaim(type, shape->count, elements);
    }
    free(elements);
}

static void put_value(struct efs_h5_json *json, hid_t attribute)
{
    struct efs_h5_shape shape;
    hid_t type = H5Aget_type(attribute);
    if (type < 0 || !efs_h5_take_shape(H5Aget_space(attribute), &shape))
        efs_h5_json_fail(json);
    else if (shape.is_null)
        efs_buffer_printf(&json->text, "null");
    else
        put_elements(json, attribute, type, &shape);
    if (type >= 0)
        H5Tclose(type);
}

static herr_t put_attribute(hid_t object, const char *name, const H5A_info_t *info, void *context)
{
    (void)info;
    struct efs_h5_json *json = context;
    efs_h5_json_key(json, name, json->text.length == 1);
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    if (attribute < 0) {
        efs_h5_json_fail(json);
    } else {
        put_value(json, attribute);
        H5Aclose(attribute);
    }
    return json->fault || json->text.error;
}

int efs_h5_add_attributes(struct efs_h5_json *json, hid_t object, const char *path,
                          const char *file)
{
    efs_buffer_printf(&json->text, "{");
    /* Iterating crashes HDF5 1.10 at an attribute that it cannot decode. A search for one that is
     * not there decodes them all too, and fails cleanly. */
    if (H5Aexists(object, "\1\377") < 0 ||
        H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, NULL, put_attribute, json) < 0)
        efs_h5_json_fail(json);
    efs_buffer_printf(&json->text, "}");
    return efs_h5_json_to_file(json, file, "the attributes of", path);
}
