/* Reads a dataset through libhdf5, a few rows at a time. */
#include "cache/format/hdf5/slab.h"

#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/data.h"

#define LEAST_USUAL_BYTES EFS_MIB
#define MOST_USUAL_BYTES (16 * EFS_MIB)
#define LARGEST_SLAB_BYTES (256 * EFS_MIB)

void efs_h5_reclaim(hid_t type, uint64_t count, void *elements)
{
    H5T_class_t class = H5Tget_class(type);
    if (class == H5T_INTEGER || class == H5T_FLOAT || class == H5T_OPAQUE)
        return;
    hid_t space = H5Screate_simple(1, &(hsize_t){count}, NULL);
#if H5_VERSION_GE(1, 12, 0)
    H5Treclaim(type, space, H5P_DEFAULT, elements);
#else
    H5Dvlen_reclaim(type, space, H5P_DEFAULT, elements);
#endif
    H5Sclose(space);
}

hvl_t efs_h5_string_at(hid_t type, const void *element)
{
    char *text = (char *)element;
    if (H5Tis_variable_str(type) > 0) {
        memcpy(&text, element, sizeof text);
        return (hvl_t){.p = text ? text : "", .len = text ? strlen(text) : 0};
    }
    size_t length = H5Tget_size(type);
    H5T_str_t padding = H5Tget_strpad(type);
    if (padding == H5T_STR_NULLTERM)
        length = strnlen(text, length);
    while (padding == H5T_STR_SPACEPAD && length > 0 && text[length - 1] == ' ')
        length--;
    while (length > 0 && text[length - 1] == '\0')
        length--;
    return (hvl_t){.p = text, .len = length};
}

static uint64_t row_elements(const struct efs_h5_shape *shape)
{
    uint64_t count = 1;
    for (int i = 1; i < shape->rank; i++)
        count = efs_h5_times(count, shape->dims[i]);
    return count;
}

/* A quarter of the dataset, since each slab of rows that were written in random order passes over
 * the whole heap. Whole chunks where they fit, since libhdf5 would decode a large one again. */
static uint64_t slab_rows(const struct efs_h5_node *dataset, uint64_t row_bytes)
{
    hsize_t chunk[H5S_MAX_RANK];
    uint64_t quarter_bytes = efs_h5_times(dataset->shape.dims[0] / 4, row_bytes);
    uint64_t usual_bytes = efs_clamp(quarter_bytes, LEAST_USUAL_BYTES, MOST_USUAL_BYTES);
    uint64_t rows = efs_max(usual_bytes / row_bytes, 1);
    hid_t properties = H5Dget_create_plist(dataset->id);
    if (H5Pget_layout(properties) == H5D_CHUNKED &&
        H5Pget_chunk(properties, H5S_MAX_RANK, chunk) > 0 && chunk[0] > 0)
        rows = efs_max(rows - rows % chunk[0], chunk[0]);
    H5Pclose(properties);
    return efs_min(rows, efs_max(LARGEST_SLAB_BYTES / row_bytes, 1));
}

static int name_dataset(const struct efs_h5_reading *r, int rc)
{
    return rc < 0 ? efs_fail(r->err, rc, "dataset %s: %s", r->path, r->err->text) : 0;
}

static int read_rows(const struct efs_h5_reading *r, hid_t type, uint64_t first, uint64_t rows,
                     void *into)
{
    return name_dataset(
        r, efs_h5_read_rows(r->job, r->dataset->id, type, first, rows, H5P_DEFAULT, into, r->err));
}

static int visit_rows(const struct efs_h5_reading *r, hid_t type, uint64_t row_count,
                      efs_h5_slab_visit *visit, void *context)
{
    if (r->dataset->shape.count == 0)
        return 0;
    uint64_t width = row_elements(&r->dataset->shape);
    uint64_t row_bytes = efs_h5_times(width, H5Tget_size(type));
    if (row_bytes == 0 || row_bytes > LARGEST_SLAB_BYTES)
        return efs_fail(r->err, -E2BIG, "%s has rows of over 256 MiB; read it with h5py", r->path);
    uint64_t step = efs_min(slab_rows(r->dataset, row_bytes), row_count);
    int rc = 0;
    for (uint64_t row = 0; rc == 0 && row < row_count; row += step) {
        uint64_t rows = efs_min(step, row_count - row);
        void *elements = calloc(rows, row_bytes);
        rc = elements ? read_rows(r, type, row, rows, elements) : -ENOMEM;
        if (rc == 0) {
            rc = visit(context, row * width, rows * width, elements);
            efs_h5_reclaim(type, rows * width, elements);
        }
        free(elements);
        if (rc == 0)
            rc = r->job->reader->progress(r->job->reader, (row + rows) * width, row_count * width);
    }
    return rc;
}

int efs_h5_each_slab(const struct efs_h5_reading *r, hid_t type, efs_h5_slab_visit *visit,
                     void *context)
{
    const struct efs_h5_shape *shape = &r->dataset->shape;
    int rc = name_dataset(r, efs_h5_expect_data(r->job, r->dataset->id, r->err));
    return rc < 0 ? rc : visit_rows(r, type, shape->rank ? shape->dims[0] : 1, visit, context);
}

int efs_h5_first_row(const struct efs_h5_reading *r, hid_t type, efs_h5_slab_visit *visit,
                     void *context)
{
    return visit_rows(r, type, 1, visit, context);
}
