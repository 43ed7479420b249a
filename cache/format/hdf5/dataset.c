/* Describes a dataset, from libhdf5 and from its own header. */
#include "cache/format/hdf5/dataset.h"

#include <string.h>

#define FILL_NEVER 1
#define FILL_HAS_VALUE 0x20

bool efs_h5_points_into_file(hid_t type)
{
    H5T_class_t class = H5Tget_class(type);
    bool points = class == H5T_VLEN || class == H5T_REFERENCE ||
                  (class == H5T_STRING && H5Tis_variable_str(type) > 0);
    int parts = class == H5T_COMPOUND ? H5Tget_nmembers(type) : class == H5T_ARRAY;
    for (int i = 0; i < parts && !points; i++) {
        hid_t part = class == H5T_ARRAY ? H5Tget_super(type) : H5Tget_member_type(type, i);
        points = efs_h5_points_into_file(part);
        H5Tclose(part);
    }
    return points;
}

static bool multiply(const uint64_t *factors, unsigned count, uint64_t *product)
{
    bool overflow = false;
    for (unsigned i = 0; i < count; i++)
        overflow |= __builtin_mul_overflow(*product, factors[i], product);
    for (unsigned i = 0; i < count; i++)
        overflow &= factors[i] != 0;
    return !overflow && *product <= EFS_H5_MAX_BYTES;
}

static int describe_shape(struct efs_h5_dataset *d, struct efs_error *err)
{
    hsize_t shape[H5S_MAX_RANK] = {1}, most[H5S_MAX_RANK] = {1};
    hid_t space = H5Dget_space(d->id);
    int rank = space < 0 ? -1 : H5Sget_simple_extent_dims(space, shape, most);
    if (rank < 0)
        return efs_h5_library_failure(err);
    if (H5Sget_simple_extent_type(space) == H5S_NULL)
        shape[0] = 0;
    H5Sclose(space);
    d->array.rank = efs_max(rank, 1);
    for (unsigned i = 0; i < d->array.rank; i++) {
        d->array.shape[i] = shape[i];
        d->max_shape[i] = most[i];
    }
    uint64_t bytes = d->array.element_bytes;
    d->elements = 1;
    if (!multiply(d->array.shape, d->array.rank, &bytes) ||
        !multiply(d->array.shape, d->array.rank, &d->elements))
        return efs_fail(err, -E2BIG, "it is larger than 2 EiB; read it with h5py");
    return 0;
}

static void describe_filters(struct efs_h5_dataset *d)
{
    int count = H5Pget_nfilters(d->settings);
    d->array.filter_count = count < 0 ? 0 : count;
    d->filters_known = count >= 0 && count <= EFS_ARRAY_MAX_FILTERS;
    for (int i = 0; i < count && i < EFS_ARRAY_MAX_FILTERS; i++) {
        struct efs_filter *filter = &d->array.filters[i];
        size_t values = EFS_FILTER_MAX_VALUES;
        filter->id = H5Pget_filter2(d->settings, i, NULL, &values, filter->values, 0, NULL, NULL);
        filter->value_count = efs_min(values, EFS_FILTER_MAX_VALUES);
        d->filters_known &= efs_array_knows_filter(filter);
    }
}

static int describe_chunks(struct efs_h5_dataset *d, struct efs_error *err)
{
    hsize_t chunk[H5S_MAX_RANK];
    if (H5Pget_chunk(d->settings, H5S_MAX_RANK, chunk) != (int)d->array.rank)
        return efs_h5_damaged(err, "layout");
    for (unsigned i = 0; i < d->array.rank; i++)
        d->array.chunk[i] = chunk[i];
    d->chunk_bytes = d->array.element_bytes;
    if (d->layout.element_bytes != d->array.element_bytes ||
        !multiply(d->array.chunk, d->array.rank, &d->chunk_bytes) || d->chunk_bytes == 0)
        return efs_h5_damaged(err, "layout");
    d->array.flags = d->layout.raw_edges ? EFS_ARRAY_RAW_EDGES : 0;
    describe_filters(d);
    return 0;
}

int efs_h5_describe(struct efs_h5_job *job, hid_t dataset, struct efs_h5_dataset *d,
                    struct efs_error *err)
{
    *d = (struct efs_h5_dataset){.id = dataset, .type = H5Dget_type(dataset)};
    H5O_info_t info;
    if (d->type < 0 || H5Oget_info2(dataset, &info, H5O_INFO_BASIC) < 0 ||
        (d->settings = H5Dget_create_plist(dataset)) < 0)
        return efs_h5_library_failure(err);
    if (info.fileno != job->file_number)
        return efs_fail(err, -ENOTSUP, "it lies in another file; read it there");
    int rc = efs_h5_read_header(job, info.addr, &d->header, err);
    if (rc == 0)
        rc = efs_h5_parse_layout(job, &d->header, &d->layout, err);
    if (rc < 0)
        return rc;
    bool chunked = d->layout.class == EFS_H5_CHUNKED;
    d->points_into_file = efs_h5_points_into_file(d->type);
    /* Of such a type, libhdf5 only tells the size in memory. */
    d->array.element_bytes =
        chunked && d->points_into_file ? d->layout.element_bytes : H5Tget_size(d->type);
    if (d->array.element_bytes == 0)
        return efs_h5_damaged(err, "type");
    rc = describe_shape(d, err);
    return rc == 0 && chunked ? describe_chunks(d, err) : rc;
}

void efs_h5_forget(struct efs_h5_dataset *d)
{
    if (d->type > 0)
        H5Tclose(d->type);
    if (d->settings > 0)
        H5Pclose(d->settings);
    efs_h5_free_header(&d->header);
}

/* Moves past the settings of a fill message. Returns whether a value follows and is to be used. */
static bool take_fill_settings(struct efs_h5_cursor *c)
{
    uint64_t version = efs_h5_take(c, 1), flags = efs_h5_take(c, 1);
    if (version >= 3)
        return (flags & FILL_HAS_VALUE) && (flags >> 2 & 3) != FILL_NEVER;
    uint64_t time = efs_h5_take(c, 1);
    return efs_h5_take(c, 1) && time != FILL_NEVER;
}

/* From the message, since libhdf5 would turn a variable-length value into a pointer. */
bool efs_h5_find_fill(const struct efs_h5_dataset *d, const uint8_t **element)
{
    const struct efs_h5_message *new = efs_h5_find_message(&d->header, EFS_H5_FILL);
    const struct efs_h5_message *m = new ? new : efs_h5_find_message(&d->header, EFS_H5_OLD_FILL);
    struct efs_h5_cursor c = efs_h5_message_body(&d->header, m);
    *element = NULL;
    if (!m)
        return true;
    if (m->flags & EFS_H5_MESSAGE_SHARED) {
        H5D_fill_value_t state;
        return H5Pfill_value_defined(d->settings, &state) >= 0 &&
               state != H5D_FILL_VALUE_USER_DEFINED;
    }
    uint64_t length = !new || take_fill_settings(&c) ? efs_h5_take(&c, 4) : 0;
    if (length == d->array.element_bytes)
        *element = efs_h5_take_bytes(&c, length);
    /* Old versions wrote a length of -1 for none. */
    return !c.overrun && (*element || length == 0 || length == UINT32_MAX);
}
