/* The class of each row, from a dataset of labels. */
#include "cache/format/hdf5/labels.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "cache/format/hdf5/heap.h"
#include "cache/format/hdf5/names.h"
#include "cache/format/hdf5/npy.h"

#define MOST_LABELS (UINT64_C(1) << 28)

struct sorting {
    const struct efs_h5_reading *reading;
    struct efs_h5_labels *labels;
    hid_t type; /* in which they are read */
    size_t size;
    int (*name_label)(struct sorting *s, uint64_t row, const void *label);
    struct efs_buffer name;
};

static int refuse_shape(const struct efs_h5_reading *r, const char *images, uint64_t rows)
{
    const struct efs_h5_shape *shape = &r->dataset->shape;
    struct efs_buffer dims = {.limit = EFS_KIB};
    for (int i = 0; i < shape->rank; i++)
        efs_buffer_printf(&dims, "%s%llu", i ? ", " : "", (unsigned long long)shape->dims[i]);
    bool has_several = shape->rank > 1 && shape->dims[0] == rows && shape->count > rows;
    efs_error_set(r->err, -EINVAL,
                  "--labels: %s has the shape (%s), but %s has %" PRIu64 " rows; %s", r->path,
                  dims.data ? dims.data : "", images, rows,
                  has_several ? "name a dataset with one label for each, not one-hot or several"
                              : "name a dataset with one label for each");
    efs_buffer_free(&dims);
    return -EINVAL;
}

static bool is_label_type(hid_t type)
{
    H5T_class_t class = H5Tget_class(type);
    if (class == H5T_INTEGER || class == H5T_ENUM || class == H5T_BITFIELD)
        return H5Tget_size(type) <= 8;
    return class == H5T_FLOAT || class == H5T_STRING;
}

int efs_h5_labels_check(const struct efs_h5_reading *r, const char *images, uint64_t rows)
{
    const struct efs_h5_shape *shape = &r->dataset->shape;
    if (r->dataset->kind != H5O_TYPE_DATASET)
        return efs_fail(r->err, -EINVAL, "--labels: %s is not a dataset; name one", r->path);
    if (!is_label_type(r->dataset->type))
        return efs_fail(r->err, -EINVAL,
                        "--labels: %s holds neither numbers, enums nor strings; name a dataset "
                        "that does",
                        r->path);
    /* As in (N), (N, 1) and (1, N). */
    bool is_list = false;
    for (int i = 0; i < shape->rank; i++)
        is_list |= shape->dims[i] == rows;
    if (!is_list || shape->count != rows)
        return refuse_shape(r, images, rows);
    if (rows > MOST_LABELS)
        return efs_fail(r->err, -EINVAL, "--labels: %s has over 2^28 labels; split the file",
                        r->path);
    return 0;
}

static int name_signed(struct sorting *s, uint64_t row, const void *label)
{
    (void)row;
    return efs_buffer_printf(&s->name, "%" PRId64, *(const int64_t *)label);
}

static int name_unsigned(struct sorting *s, uint64_t row, const void *label)
{
    (void)row;
    return efs_buffer_printf(&s->name, "%" PRIu64, *(const uint64_t *)label);
}

static int name_float(struct sorting *s, uint64_t row, const void *label)
{
    double value = *(const double *)label;
    if (!(fabs(value) < 0x1p63) || value != trunc(value))
        return efs_fail(s->reading->err, -EINVAL,
                        "--labels: row %" PRIu64 " of %s is %g, which is not the whole number of "
                        "a class; name a dataset of classes",
                        row, s->reading->path, value);
    return name_signed(s, row, &(int64_t){(int64_t)value});
}

static int name_string(struct sorting *s, uint64_t row, const void *label)
{
    (void)row;
    hvl_t text = efs_h5_string_at(s->type, label);
    efs_h5_name_label(&s->name, text.p, text.len);
    return s->name.error;
}

/* A value without a name is marked, so that it cannot join a member whose name is a number. */
static int name_enum(struct sorting *s, uint64_t row, const void *label)
{
    for (int i = 0, count = H5Tget_nmembers(s->type); i < count; i++) {
        uint64_t member;
        if (H5Tget_member_value(s->type, i, &member) < 0 || memcmp(&member, label, s->size) != 0)
            continue;
        char *name = H5Tget_member_name(s->type, i);
        if (!name)
            return -ENOMEM;
        efs_h5_name_label(&s->name, name, strlen(name));
        H5free_memory(name);
        return s->name.error;
    }
    int64_t value = 0;
    memcpy(&value, label, s->size);
    if (H5Tconvert(s->type, H5T_NATIVE_INT64, 1, &value, NULL, H5P_DEFAULT) < 0)
        return efs_h5_unreadable(s->reading->err, s->reading->path, efs_h5_cause());
    efs_buffer_printf(&s->name, "%%=");
    return name_signed(s, row, &value);
}

static struct efs_h5_class *class_named(struct efs_h5_labels *labels, const struct efs_buffer *name)
{
    uint64_t hash = XXH3_64bits(name->data, name->length);
    struct efs_h5_class *class;
    for (struct efs_table_entry *e = efs_table_find(&labels->by_name, NULL, hash); e;
         e = efs_table_find_next(e)) {
        class = efs_container(e, struct efs_h5_class, entry);
        if (strcmp(class->name, name->data) == 0)
            return class;
    }
    class = calloc(1, sizeof *class + name->length + 1);
    if (!class)
        return NULL;
    class->rows.limit = MOST_LABELS * sizeof(uint64_t);
    memcpy(class->name, name->data, name->length);
    efs_table_add(&labels->by_name, &class->entry, NULL, hash);
    efs_list_append(&labels->classes, &class->link);
    return class;
}

static int sort_slab(void *context, uint64_t first, size_t count, const void *elements)
{
    struct sorting *s = context;
    const uint8_t *label = elements;
    for (uint64_t row = first; row < first + count; row++, label += s->size) {
        efs_buffer_clear(&s->name);
        int rc = s->name_label(s, row, label);
        if (rc < 0)
            return rc;
        struct efs_h5_class *class = class_named(s->labels, &s->name);
        if (!class || efs_buffer_append(&class->rows, &row, sizeof row) < 0)
            return -ENOMEM;
        s->labels->of_row[row] = class;
    }
    return 0;
}

static void choose_naming(struct sorting *s, hid_t stored)
{
    H5T_class_t class = H5Tget_class(stored);
    s->type = stored;
    if (class == H5T_STRING) {
        s->name_label = name_string;
    } else if (class == H5T_ENUM && !efs_h5_is_bool(stored)) {
        s->name_label = name_enum;
    } else if (class == H5T_FLOAT) {
        s->type = H5T_NATIVE_DOUBLE;
        s->name_label = name_float;
    } else if (class == H5T_INTEGER && H5Tget_sign(stored) != H5T_SGN_NONE) {
        s->type = H5T_NATIVE_INT64;
        s->name_label = name_signed;
    } else {
        s->type = class == H5T_BITFIELD ? H5T_NATIVE_B64 : H5T_NATIVE_UINT64;
        s->name_label = name_unsigned;
    }
    s->size = H5Tget_size(s->type);
}

static int pass_over(void *context, const struct efs_h5_element *element)
{
    (void)context, (void)element;
    return 0;
}

int efs_h5_labels_read(const struct efs_h5_reading *r, struct efs_h5_labels *out)
{
    *out = (struct efs_h5_labels){
        .of_row = calloc(r->dataset->shape.count + 1, sizeof(struct efs_h5_class *))};
    efs_list_init(&out->classes);
    if (!out->of_row || efs_table_init(&out->by_name) < 0)
        return -ENOMEM;
    struct sorting s = {.reading = r, .labels = out, .name.limit = EFS_KIB};
    choose_naming(&s, r->dataset->type);
    int rc = 0;
    /* This fetches the heap in parallel, where libhdf5 would wait for one piece after the other. */
    if (H5Tis_variable_str(s.type) > 0 && efs_h5_node_is_inside(r->job, r->dataset))
        rc = efs_h5_each_element(r, pass_over, NULL);
    if (rc == 0)
        rc = efs_h5_each_slab(r, s.type, sort_slab, &s);
    efs_buffer_free(&s.name);
    return rc;
}

void efs_h5_labels_free(struct efs_h5_labels *labels)
{
    efs_list_each_safe (link, &labels->classes) {
        struct efs_h5_class *class = efs_container(link, struct efs_h5_class, link);
        efs_buffer_free(&class->rows);
        free(class);
    }
    efs_table_free(&labels->by_name);
    free(labels->of_row);
}
