/* The files that stand for a dataset's values. */
#include "cache/format/hdf5/forms.h"

#include "cache/format/hdf5/data.h"
#include "cache/format/hdf5/heap.h"
#include "cache/format/hdf5/names.h"
#include "cache/format/hdf5/npy.h"

#define LARGEST_ARRAY_BYTES (UINT64_C(1) << 61)

enum kind {
    ARRAY, /* NumPy has its type */
    BYTES,
    TEXT,
    SEQUENCE, /* NumPy has the type of its items */
    JSON,
};

struct dataset {
    struct efs_h5_reading reading;
    struct efs_h5_json *json;
    const char *stem; /* the name of a scalar; empty in a part of elements */
    enum kind kind;
    enum efs_h5_form form;
    struct efs_h5_dtype dtype;
    struct efs_buffer name, header;
};

static enum kind classify_sequence(hid_t type, struct efs_h5_dtype *dtype)
{
    hid_t item = H5Tget_super(type);
    H5T_class_t class = H5Tget_class(item);
    bool is_byte = efs_h5_is_uint8(item) ||
                   (H5Tget_size(item) == 1 && (class == H5T_OPAQUE || class == H5T_STRING));
    enum kind kind = is_byte ? BYTES : efs_h5_dtype_make(item, dtype) ? SEQUENCE : JSON;
    H5Tclose(item);
    return kind;
}

/* `dtype` starts zeroed, and is to be freed. */
static enum kind classify(const struct efs_h5_node *node, struct efs_h5_dtype *dtype,
                          enum efs_h5_form *form)
{
    *form = EFS_H5_AS_STORED;
    if (node->shape.is_null)
        return JSON;
    if (H5Tis_variable_str(node->type) > 0)
        return TEXT;
    if (H5Tget_class(node->type) == H5T_VLEN)
        return classify_sequence(node->type, dtype);
    if (efs_h5_dtype_make(node->type, dtype))
        return ARRAY;
    efs_h5_dtype_free(dtype);
    *form = EFS_H5_CONVERTED;
    hid_t converted = efs_h5_converted_type(node->type);
    if (converted < 0)
        return JSON;
    enum kind kind = efs_h5_dtype_make(converted, dtype) ? ARRAY : JSON;
    H5Tclose(converted);
    return kind;
}

static const char *suffix_of(enum kind kind)
{
    static const char *const suffixes[] = {
        [ARRAY] = EFS_H5_NPY,    [BYTES] = EFS_H5_BINARY, [TEXT] = EFS_H5_TEXT,
        [SEQUENCE] = EFS_H5_NPY, [JSON] = EFS_H5_JSON,
    };
    return suffixes[kind];
}

static enum kind kind_of(const struct efs_h5_node *node)
{
    struct efs_h5_dtype dtype = {0};
    enum efs_h5_form form;
    enum kind kind = classify(node, &dtype, &form);
    efs_h5_dtype_free(&dtype);
    return kind;
}

struct efs_h5_forms efs_h5_forms_of(const struct efs_h5_node *dataset)
{
    enum kind kind = kind_of(dataset);
    bool has_rows = dataset->shape.rank > 0;
    return (struct efs_h5_forms){.suffix = kind == ARRAY || !has_rows ? suffix_of(kind) : NULL,
                                 .has_directory = has_rows};
}

bool efs_h5_holds_byte_rows(const struct efs_h5_node *dataset)
{
    return H5Tget_class(dataset->type) == H5T_VLEN && kind_of(dataset) == BYTES;
}

/* These two make `name`. */
static int name_whole(struct dataset *d)
{
    efs_buffer_clear(&d->name);
    return efs_buffer_printf(&d->name, "%s%s", d->stem, suffix_of(d->kind));
}

static int name_element(struct dataset *d, uint64_t number, const char *suffix)
{
    const struct efs_h5_shape *shape = &d->reading.dataset->shape;
    if (shape->rank == 0)
        return name_whole(d);
    efs_buffer_clear(&d->name);
    efs_h5_name_element(&d->name, shape, number);
    return efs_buffer_printf(&d->name, "%s", suffix);
}

static int append_data(struct dataset *d)
{
    const struct efs_h5_reading *r = &d->reading;
    return efs_h5_append_data(r->job, r->dataset->id, r->path, d->form);
}

/* A file that says why it cannot be read. */
static int add_fault(struct dataset *d, const char *text)
{
    struct efs_builder *b = d->reading.job->builder;
    if (name_whole(d) < 0)
        return -ENOMEM;
    efs_builder_file(b, d->name.data, 0);
    return efs_builder_fault(b, 1, "%s", text);
}

static int add_whole_array(struct dataset *d)
{
    struct efs_builder *b = d->reading.job->builder;
    const struct efs_h5_shape *shape = &d->reading.dataset->shape;
    if (name_whole(d) < 0 || efs_h5_npy_header(&d->header, &d->dtype, shape->rank, shape->dims) < 0)
        return -ENOMEM;
    efs_builder_file(b, d->name.data, 0);
    efs_builder_literal(b, d->header.data, d->header.length);
    return append_data(d);
}

static int add_array_rows(struct dataset *d)
{
    struct efs_builder *b = d->reading.job->builder;
    const struct efs_h5_shape *shape = &d->reading.dataset->shape;
    if (shape->dims[0] == 0)
        return efs_builder_entry(b, d->stem, EFS_ENTRY_DIRECTORY, NULL, 0);
    if (shape->dims[0] > EFS_INDEX_MAX_ROWS) {
        efs_error_set(d->reading.err, -E2BIG, "%s has too many rows for a directory; read its .npy",
                      d->reading.path);
        return efs_builder_entry(b, d->stem, EFS_ENTRY_BROKEN, d->reading.err->text, 0);
    }
    if (efs_h5_npy_header(&d->header, &d->dtype, shape->rank - 1, shape->dims + 1) < 0)
        return -ENOMEM;
    struct efs_rows_plan rows = {
        .count = shape->dims[0],
        .row_bytes = shape->count / shape->dims[0] * d->dtype.element_bytes,
        .header = d->header.data,
        .header_bytes = d->header.length,
        .digits = efs_h5_name_digits(shape->dims[0]),
        .suffix = EFS_H5_NPY,
    };
    efs_builder_rows(b, d->stem, &rows);
    return append_data(d);
}

static int add_array(struct dataset *d)
{
    const struct efs_h5_reading *r = &d->reading;
    const struct efs_h5_shape *shape = &r->dataset->shape;
    if (efs_h5_times(shape->count, d->dtype.element_bytes) > LARGEST_ARRAY_BYTES) {
        efs_error_set(r->err, -E2BIG, "%s is too large for a file; read it with h5py", r->path);
        efs_builder_entry(r->job->builder, d->stem, EFS_ENTRY_BROKEN, r->err->text, 0);
        return add_fault(d, r->err->text);
    }
    int rc = add_whole_array(d);
    return rc == 0 && shape->rank > 0 ? add_array_rows(d) : rc;
}

static int add_element(void *context, const struct efs_h5_element *element)
{
    struct dataset *d = context;
    struct efs_builder *b = d->reading.job->builder;
    bool is_image = d->kind == BYTES && element->image_suffix;
    if (name_element(d, element->number, is_image ? element->image_suffix : suffix_of(d->kind)) < 0)
        return -ENOMEM;
    efs_builder_file(b, d->name.data, 0);
    if (d->kind == SEQUENCE) {
        hsize_t count = element->length / d->dtype.element_bytes;
        if (efs_h5_npy_header(&d->header, &d->dtype, 1, &count) < 0)
            return -ENOMEM;
        efs_builder_literal(b, d->header.data, d->header.length);
    }
    return efs_h5_append_element(&d->reading, element);
}

static int add_json_elements(void *context, uint64_t first, size_t count, const void *elements)
{
    struct dataset *d = context;
    hid_t type = d->reading.dataset->type;
    size_t size = H5Tget_size(type);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (name_element(d, first + i, EFS_H5_JSON) < 0)
            return -ENOMEM;
        efs_h5_json_array(d->json, type, 0, NULL, (const uint8_t *)elements + i * size);
        rc = efs_h5_json_to_file(d->json, d->name.data, "an element of", d->reading.path);
    }
    return rc;
}

static int add_elements(struct dataset *d)
{
    if (d->kind == JSON)
        return efs_h5_each_slab(&d->reading, d->reading.dataset->type, add_json_elements, d);
    return efs_h5_each_element(&d->reading, add_element, d);
}

static int add_null(struct dataset *d)
{
    if (name_whole(d) < 0)
        return -ENOMEM;
    efs_buffer_printf(&d->json->text, "null");
    return efs_h5_json_to_file(d->json, d->name.data, "the dataset", d->reading.path);
}

static int add_scalar(struct dataset *d)
{
    int rc = add_elements(d);
    return rc < 0 && rc != -ENOMEM && rc == d->reading.err->code
               ? add_fault(d, d->reading.err->text)
               : rc;
}

static int add_later(struct dataset *d)
{
    if (efs_buffer_printf(&d->name, EFS_H5_PART_ELEMENTS "%s", d->reading.path) < 0)
        return -ENOMEM;
    return efs_builder_entry(d->reading.job->builder, d->stem, EFS_ENTRY_LATER, d->name.data, 0);
}

static void begin(struct dataset *d, struct efs_h5_json *json, const struct efs_h5_node *node,
                  const char *path, struct efs_error *err)
{
    *d = (struct dataset){.reading = {json->targets.job, node, path, err},
                          .json = json,
                          .stem = "",
                          .name.limit = EFS_H5_PATH_BYTES};
    d->kind = classify(node, &d->dtype, &d->form);
}

static void end(struct dataset *d)
{
    efs_h5_dtype_free(&d->dtype);
    efs_buffer_free(&d->name);
    efs_buffer_free(&d->header);
}

int efs_h5_add_forms(struct efs_h5_json *json, const struct efs_h5_node *dataset, const char *path,
                     const char *stem)
{
    struct efs_error err = {0};
    struct dataset d;
    begin(&d, json, dataset, path, &err);
    d.stem = stem;
    int rc = dataset->shape.is_null     ? add_null(&d)
             : d.kind == ARRAY          ? add_array(&d)
             : dataset->shape.rank == 0 ? add_scalar(&d)
                                        : add_later(&d);
    end(&d);
    return rc;
}

int efs_h5_build_elements(struct efs_h5_job *job, const char *path, struct efs_error *err)
{
    struct efs_h5_node node;
    int rc = efs_h5_dataset_open(job, path, &node, err);
    if (rc < 0)
        return rc;
    struct efs_h5_json json;
    struct dataset d;
    efs_h5_json_init(&json, job);
    begin(&d, &json, &node, path, err);
    rc = d.kind != ARRAY && node.shape.rank > 0 ? add_elements(&d) : 1;
    end(&d);
    efs_h5_json_free(&json);
    efs_h5_node_close(&node);
    return rc;
}
