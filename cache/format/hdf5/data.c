/* Says where the elements of a dataset are: in the container, in the index, or in a view. */
#include "cache/format/hdf5/data.h"

#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/chunks.h"
#include "cache/format/hdf5/sources.h"
#include "cache/format/hdf5_wire.h"
#include "cache/util/table.h"

/* Each band of the fallback costs a process, and has to be held whole. */
#define LEAST_BAND_BYTES EFS_MIB
#define MOST_BAND_BYTES (16 * EFS_MIB)
#define MOST_FILL_BYTES EFS_MIB

struct data {
    struct efs_h5_job *job;
    struct efs_h5_dataset d;
    const char *path; /* without a leading slash */
    enum efs_h5_form form;
    uint64_t element_bytes, size_bytes; /* in that form */
};

struct known_view {
    struct efs_table_entry entry; /* by form and address */
    uint32_t number;
};

/* Nothing lies below a dataset, so these make no other dataset's name. */
static const char *const form_names[] = {"", "/(converted)", "/(channels last)"};

static int append_fault(const struct data *data, uint64_t length, const char *text)
{
    return efs_builder_fault(data->job->builder, length, "dataset /%s: %s", data->path, text);
}

static int add_view(const struct data *data, struct efs_view_plan *view, uint32_t *number)
{
    struct efs_buffer name = EFS_H5_BUFFER;
    int rc = efs_buffer_printf(&name, "/%s%s", data->path, form_names[data->form]);
    view->name = name.data;
    if (rc == 0)
        rc = efs_builder_view(data->job->builder, view, number);
    efs_buffer_free(&name);
    return rc;
}

static int append_view(const struct data *data, struct efs_view_plan view)
{
    static struct efs_table views;
    if (!views.buckets && efs_table_init(&views) < 0)
        return -ENOMEM;
    const void *form = &form_names[data->form];
    struct known_view *known =
        (struct known_view *)efs_table_find(&views, form, data->d.header.address);
    if (!known) {
        known = malloc(sizeof *known);
        int rc = known ? add_view(data, &view, &known->number) : -ENOMEM;
        if (rc < 0) {
            free(known);
            return rc;
        }
        efs_table_add(&views, &known->entry, form, data->d.header.address);
    }
    return efs_builder_view_bytes(data->job->builder, known->number, 0, data->size_bytes);
}

/* Bands are whole rows where those fit, and whole rows of chunks where those do. */
static uint64_t library_band_bytes(const struct data *data, uint64_t row_bytes, uint64_t slab_bytes)
{
    uint64_t most_bytes = efs_max(MOST_BAND_BYTES, 4 * data->d.chunk_bytes);
    if (slab_bytes <= most_bytes)
        return efs_max(LEAST_BAND_BYTES / slab_bytes, 1) * slab_bytes;
    uint64_t unit = row_bytes <= most_bytes || data->form == EFS_H5_CHANNELS_LAST
                        ? row_bytes
                        : data->element_bytes;
    return efs_max(most_bytes / unit, 1) * unit;
}

static int append_library_view(const struct data *data)
{
    const struct efs_h5_dataset *d = &data->d;
    bool chunked = d->layout.class == EFS_H5_CHUNKED;
    uint64_t row_bytes = data->size_bytes / d->array.shape[0];
    struct efs_library_view parameters = {
        .address = d->header.address,
        .chunk_bytes = d->chunk_bytes,
        .slab_bytes = row_bytes * (chunked ? efs_min(d->array.chunk[0], d->array.shape[0]) : 1),
        .slab_chunks = 1,
        .form = data->form,
        .copies = data->form == EFS_H5_CHANNELS_LAST ? 2 : 1,
    };
    for (unsigned i = 1; chunked && i < d->array.rank; i++)
        parameters.slab_chunks *= efs_h5_chunks_across(d->array.shape[i], d->array.chunk[i]);
    struct efs_short_text table = efs_h5_chunk_table_name(d);
    struct efs_view_plan view = {
        /* Making the table checks the chunk index, which libhdf5 would take on trust. */
        .table = chunked ? table.text : NULL,
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .size_bytes = data->size_bytes,
        .period_bytes = data->size_bytes,
        .band_bytes =
            efs_min(library_band_bytes(data, row_bytes, parameters.slab_bytes), data->size_bytes),
        .codec = EFS_CODEC_LIBRARY,
        .flags = d->layout.class == EFS_H5_VIRTUAL || d->layout.external ? 0 : EFS_VIEW_KEEP,
    };
    if (view.band_bytes < parameters.slab_bytes)
        view.period_bytes = parameters.slab_bytes;
    return append_view(data, view);
}

static int append_array_view(const struct data *data, const struct efs_array *array)
{
    struct efs_short_text table = efs_h5_chunk_table_name(&data->d);
    struct efs_view_plan view = {
        .table = array->flags & EFS_ARRAY_CONTIGUOUS ? NULL : table.text,
        .parameter_bytes = sizeof *array + array->element_bytes,
    };
    const uint8_t *fill;
    if (array->element_bytes > MOST_FILL_BYTES || !efs_h5_find_fill(&data->d, &fill) ||
        !efs_array_plan_view(array, &view))
        return append_library_view(data);
    struct efs_array *parameters = calloc(1, view.parameter_bytes);
    if (!parameters)
        return -ENOMEM;
    *parameters = *array;
    if (fill)
        memcpy(parameters + 1, fill, array->element_bytes);
    view.parameters = parameters;
    int rc = append_view(data, view);
    free(parameters);
    return rc;
}

/* As an array of which no chunk was written. */
static int append_fill(const struct data *data)
{
    const uint8_t *fill;
    if (efs_h5_find_fill(&data->d, &fill) && !fill)
        return efs_builder_zeros(data->job->builder, data->size_bytes);
    struct efs_array array = {
        .rank = 1,
        .element_bytes = data->element_bytes,
        .shape = {data->d.elements},
        .chunk = {efs_max(LEAST_BAND_BYTES / data->element_bytes, 1)},
    };
    return append_array_view(data, &array);
}

static int append_contiguous(const struct data *data)
{
    const struct efs_h5_job *job = data->job;
    const struct efs_h5_layout *layout = &data->d.layout;
    uint64_t start = job->user_block_bytes + layout->address;
    if (data->size_bytes > efs_less(job->super.end_bytes, start) ||
        (layout->stored_bytes > 0 && layout->stored_bytes < data->size_bytes))
        return append_fault(data, data->size_bytes, "its layout is damaged; " EFS_H5_REMEDY);
    if (data->form == EFS_H5_CHANNELS_LAST) {
        struct efs_array array = data->d.array;
        array.flags |= EFS_ARRAY_CONTIGUOUS;
        array.address = start;
        return append_array_view(data, &array);
    }
    uint64_t present = efs_min(data->size_bytes, efs_less(job->reader->size_bytes, start));
    int rc = present > 0 ? efs_builder_container_bytes(job->builder, start, present) : 0;
    if (rc == 0 && present < data->size_bytes)
        rc = append_fault(data, data->size_bytes - present,
                          "the file is cut short before its data ends; copy it again");
    return rc;
}

static int append_described(struct data *data)
{
    struct efs_h5_dataset *d = &data->d;
    if (data->form == EFS_H5_CHANNELS_LAST)
        d->array.flags |= EFS_ARRAY_CHANNELS_LAST;
    if (data->form == EFS_H5_CONVERTED || d->layout.external || d->layout.class == EFS_H5_VIRTUAL)
        return append_library_view(data);
    if (d->layout.class == EFS_H5_COMPACT) {
        if (d->layout.stored_bytes != data->size_bytes)
            return append_fault(data, data->size_bytes, "its layout is damaged; " EFS_H5_REMEDY);
        return data->form == EFS_H5_AS_STORED
                   ? efs_builder_literal(data->job->builder, d->layout.compact, data->size_bytes)
                   : append_library_view(data);
    }
    if (d->layout.address == EFS_H5_NOWHERE)
        return append_fill(data);
    if (d->layout.class == EFS_H5_CONTIGUOUS)
        return append_contiguous(data);
    return d->filters_known ? append_array_view(data, &d->array) : append_library_view(data);
}

/* Also of a dataset that could not be described. */
static void measure(struct data *data)
{
    const struct efs_h5_dataset *d = &data->d;
    data->element_bytes = d->array.element_bytes ? d->array.element_bytes : H5Tget_size(d->type);
    if (data->form == EFS_H5_CONVERTED) {
        hid_t converted = efs_h5_converted_type(d->type);
        data->element_bytes = H5Tget_size(converted);
        H5Tclose(converted);
    }
    hid_t space = H5Dget_space(d->id);
    uint64_t elements = space < 0 ? 0 : (uint64_t)H5Sget_simple_extent_npoints(space);
    H5Sclose(space);
    if (__builtin_mul_overflow(elements, data->element_bytes, &data->size_bytes) ||
        data->size_bytes > EFS_H5_MAX_BYTES)
        data->size_bytes = EFS_H5_MAX_BYTES;
}

int efs_h5_append_data(struct efs_h5_job *job, hid_t dataset, const char *path,
                       enum efs_h5_form form)
{
    struct data data = {.job = job, .path = path + strspn(path, "/"), .form = form};
    struct efs_error cause;
    int rc = efs_h5_describe(job, dataset, &data.d, &cause);
    measure(&data);
    /* One that grows with its sources may be empty only for want of them. */
    if (rc == 0 && data.size_bytes == 0 && data.d.layout.class == EFS_H5_VIRTUAL)
        rc = efs_h5_open_sources(job, dataset, 0, UINT64_MAX, &cause);
    if (rc < 0)
        rc = append_fault(&data, efs_max(data.size_bytes, 1), cause.text);
    else
        rc = data.size_bytes > 0 ? append_described(&data) : efs_builder_zeros(job->builder, 0);
    efs_h5_forget(&data.d);
    return rc;
}
