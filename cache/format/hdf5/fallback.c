/* Reads elements with libhdf5. */
#include "cache/format/hdf5/fallback.h"

#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/chunks.h"
#include "cache/format/hdf5/data.h"
#include "cache/format/hdf5/sources.h"

/* libhdf5 takes some KiB for each chunk of a read. */
#define CHUNKS_AT_ONCE 1024

struct reading {
    struct efs_h5_job *job;
    hid_t dataset, memory_type, transfer;
    struct efs_error *err;

    hid_t space, settings;
    int rank;
    hsize_t shape[H5S_MAX_RANK], chunk[H5S_MAX_RANK];
    uint64_t stride[H5S_MAX_RANK]; /* in elements */
};

/* End it afterwards, also after a failure. */
static int begin(struct reading *r)
{
    r->shape[0] = 1;
    if ((r->space = H5Dget_space(r->dataset)) < 0 ||
        (r->rank = H5Sget_simple_extent_dims(r->space, r->shape, NULL)) < 0 ||
        (r->settings = H5Dget_create_plist(r->dataset)) < 0)
        return efs_h5_library_failure(r->err);
    memcpy(r->chunk, r->shape, sizeof r->chunk);
    if (H5Pget_layout(r->settings) == H5D_CHUNKED)
        H5Pget_chunk(r->settings, r->rank, r->chunk);
    r->stride[efs_less(r->rank, 1)] = 1;
    for (int i = r->rank - 1; i > 0; i--)
        r->stride[i - 1] = r->stride[i] * r->shape[i];
    return 0;
}

static void end(struct reading *r)
{
    H5Sclose(r->space);
    H5Pclose(r->settings);
}

/* Finds the largest box that begins the run of elements, and returns how many it holds. */
static uint64_t first_box(const struct reading *r, uint64_t first, uint64_t count, hsize_t *start,
                          hsize_t *extent)
{
    int axis = 0;
    while (first % r->stride[axis] != 0 || count < r->stride[axis])
        axis++;
    uint64_t steps = CHUNKS_AT_ONCE;
    for (int i = 0; i < r->rank; i++) {
        start[i] = first / r->stride[i] % r->shape[i];
        extent[i] = i > axis ? r->shape[i] : 1;
        steps /= efs_h5_chunks_across(extent[i], r->chunk[i]);
    }
    extent[axis] = efs_min(count / r->stride[axis], r->shape[axis] - start[axis]);
    if (extent[axis] / r->chunk[axis] > efs_max(steps, 1))
        extent[axis] = efs_max(steps, 1) * r->chunk[axis] - start[axis] % r->chunk[axis];
    return extent[axis] * r->stride[axis];
}

static int read_boxes(const struct reading *r, uint64_t first, uint64_t count, uint8_t *into)
{
    if (r->rank == 0)
        return H5Dread(r->dataset, r->memory_type, H5S_ALL, H5S_ALL, r->transfer, into) < 0
                   ? efs_h5_library_failure(r->err)
                   : 0;
    int rc = 0;
    for (uint64_t done = 0; rc == 0 && done < count;) {
        hsize_t start[H5S_MAX_RANK] = {0}, extent[H5S_MAX_RANK];
        uint8_t *place = into + done * H5Tget_size(r->memory_type);
        done += first_box(r, first + done, count - done, start, extent);
        hid_t box = H5Screate_simple(r->rank, extent, NULL);
        if (H5Sselect_hyperslab(r->space, H5S_SELECT_SET, start, NULL, extent, NULL) < 0 ||
            H5Dread(r->dataset, r->memory_type, box, r->space, r->transfer, place) < 0)
            rc = efs_h5_library_failure(r->err);
        H5Sclose(box);
        r->job->reader->progress(r->job->reader, first + done, r->shape[0] * r->stride[0]);
    }
    return rc;
}

static int read_external(const struct reading *r, uint64_t first, uint64_t count, uint8_t *into)
{
    hid_t stored = H5Dget_type(r->dataset);
    size_t stored_bytes = H5Tget_size(stored), memory_bytes = H5Tget_size(r->memory_type);
    uint8_t *bytes = calloc(count, efs_max(efs_max(stored_bytes, memory_bytes), 1));
    int rc = bytes ? 0 : efs_h5_no_memory(r->err);
    if (efs_h5_points_into_file(stored))
        rc = efs_fail(r->err, -ENOTSUP, "it has references in external storage; use h5repack");
    if (rc == 0)
        rc = efs_h5_read_external(r->job, r->dataset, r->settings, first * stored_bytes,
                                  count * stored_bytes, bytes, r->err);
    if (rc == 0 && H5Tconvert(stored, r->memory_type, count, bytes, into, r->transfer) < 0)
        rc = efs_h5_library_failure(r->err);
    if (rc == 0)
        memcpy(into, bytes, count * memory_bytes);
    free(bytes);
    H5Tclose(stored);
    return rc;
}

/* A run of elements, in C order. */
static int read_elements(const struct reading *r, uint64_t first, uint64_t count, uint8_t *into)
{
    if (count == 0)
        return 0;
    if (count > efs_less(r->shape[0] * r->stride[0], first))
        return efs_fail(r->err, -EBADMSG, "it has become smaller; run `epochfs refresh`");
    /* libhdf5 leaves alone what was never written, if it has no fill value. */
    memset(into, 0, count * H5Tget_size(r->memory_type));
    if (H5Pget_external_count(r->settings) > 0)
        return read_external(r, first, count, into);
    if (H5Pget_layout(r->settings) == H5D_VIRTUAL) {
        int rc = efs_h5_open_sources(r->job, r->dataset, first / r->stride[0],
                                     (first + count - 1) / r->stride[0], r->err);
        return rc < 0 ? rc : read_boxes(r, first, count, into);
    }
    /* A filter that is lacking does no harm to chunks that skipped it. */
    struct efs_error lack = {0};
    efs_h5_load_filters(r->settings, &lack);
    int rc = read_boxes(r, first, count, into);
    return rc < 0 && lack.code ? efs_fail(r->err, lack.code, "%s", lack.text) : rc;
}

int efs_h5_read_rows(struct efs_h5_job *job, hid_t dataset, hid_t memory_type, uint64_t first,
                     uint64_t count, hid_t transfer, void *into, struct efs_error *err)
{
    struct reading r = {job, dataset, memory_type, transfer, .err = err};
    int rc = begin(&r);
    if (rc == 0)
        rc = read_elements(&r, first * r.stride[0], count * r.stride[0], into);
    end(&r);
    return rc;
}

static void put_channels_last(const struct reading *r, const uint8_t *from, uint8_t *to,
                              uint64_t length)
{
    uint64_t channels = r->shape[1], pixels = r->stride[1];
    for (uint64_t image = 0; image < length; image += r->stride[0])
        for (uint64_t channel = 0; channel < channels; channel++)
            for (uint64_t pixel = 0; pixel < pixels; pixel++)
                to[image + pixel * channels + channel] = *from++;
}

static int decode(const struct reading *r, bool channels_last, uint64_t offset, uint64_t length,
                  const uint8_t **bytes)
{
    static uint8_t *held;
    uint64_t element_bytes = H5Tget_size(r->memory_type);
    uint64_t unit = channels_last ? r->stride[0] : element_bytes;
    if (unit == 0 || element_bytes == 0 || (channels_last && (r->rank != 4 || element_bytes != 1)))
        return efs_h5_damaged(r->err, "type");
    uint64_t start = offset / unit * unit;
    uint64_t whole = efs_h5_chunks_across(offset + length, unit) * unit - start;
    held = malloc(channels_last ? 2 * whole : whole);
    if (!held)
        return efs_h5_no_memory(r->err);
    uint8_t *stored = channels_last ? held + whole : held;
    int rc = read_elements(r, start / element_bytes, whole / element_bytes, stored);
    if (rc == 0 && channels_last)
        put_channels_last(r, stored, held, whole);
    *bytes = held + (offset - start);
    return rc;
}

int efs_h5_decode(struct efs_h5_job *job, const struct efs_library_view *view, uint64_t offset,
                  uint64_t length, const uint8_t **bytes, struct efs_error *err)
{
    struct reading r = {job, H5Oopen_by_addr(job->file, view->address), .err = err};
    if (r.dataset < 0 || (r.memory_type = H5Dget_type(r.dataset)) < 0)
        return efs_h5_library_failure(err);
    if (efs_h5_points_into_file(r.memory_type))
        return efs_fail(err, -ENOTSUP, "its references cannot be decoded; read it with h5py");
    if (view->form == EFS_H5_CONVERTED)
        r.memory_type = efs_h5_converted_type(r.memory_type);
    int rc = begin(&r);
    if (rc == 0)
        rc = decode(&r, view->form == EFS_H5_CHANNELS_LAST, offset, length, bytes);
    end(&r);
    return rc;
}
