/* Hands each job to its format or codec. */
#include "cache/format/format.h"

#include <stdlib.h>
#include <string.h>

#include "cache/format/array.h"
#include "cache/format/format_detect.h"
#include "cache/format/hdf5.h"
#include "cache/format/tar.h"
#include "cache/format/zip.h"

struct efs_formats {
    struct efs_hdf5 *hdf5;
    struct efs_zip_streams *streams;
};

int efs_formats_open(const struct efs_formats_config *config, struct efs_formats **out,
                     struct efs_error *err)
{
    struct efs_formats *formats = calloc(1, sizeof *formats);
    if (!formats)
        return efs_fail_memory(err);
    formats->streams = efs_zip_streams_new(config->memory_bytes / 32);
    int rc = formats->streams ? efs_hdf5_open(config, &formats->hdf5, err) : efs_fail_memory(err);
    if (rc < 0) {
        efs_formats_close(formats);
        return rc;
    }
    *out = formats;
    return 0;
}

void efs_formats_cancel(struct efs_formats *formats)
{
    efs_hdf5_cancel(formats->hdf5);
}

void efs_formats_close(struct efs_formats *formats)
{
    if (!formats)
        return;
    if (formats->hdf5)
        efs_hdf5_close(formats->hdf5);
    efs_zip_streams_free(formats->streams);
    free(formats);
}

/* The bytes decide, since downloads are often unpacked, or packed, and keep their names. */
static int refuse_if_compressed(struct efs_reader *r, struct efs_error *err)
{
    uint8_t head[EFS_TAR_BLOCK_BYTES] = {0};
    size_t length = efs_min(r->size_bytes, sizeof head);
    int rc = length ? r->read(r, EFS_CONTAINER_OBJECT, 0, length, head, err) : 0;
    if (rc < 0)
        return rc;
    const struct efs_compressor *compressor = efs_format_compressor(head, length);
    if (!compressor || efs_tar_is_header(head))
        return 0;
    return efs_fail(err, -ENOTSUP,
                    "it is a tar compressed with %s, which cannot be read by range; decompress it "
                    "to a plain tar (%s -d), or pack the files as a zip",
                    compressor->name, compressor->name);
}

static int index_archive(const struct efs_indexing *job, void **bytes, size_t *length,
                         struct efs_error *err)
{
    struct efs_builder *b = efs_builder_new(job->limit_bytes, job->levels_above);
    if (!b)
        return efs_fail_memory(err);
    int rc =
        job->format == EFS_FORMAT_ZIP ? efs_zip_index(job, b, err) : efs_tar_index(job, b, err);
    if (rc == 0 || efs_builder_failed(b))
        rc = efs_builder_finish(b, bytes, length, err);
    efs_builder_free(b);
    return rc;
}

int efs_format_index(struct efs_formats *formats, const struct efs_indexing *job, void **bytes,
                     size_t *length, struct efs_error *err)
{
    if (job->format == EFS_FORMAT_HDF5)
        return efs_hdf5_index(formats->hdf5, job, bytes, length, err);
    if (job->format == EFS_FORMAT_NONE)
        return efs_fail(err, -EBADMSG, "it is no HDF5, tar or zip file; check that it is whole");
    if (strcmp(job->part, EFS_PART_TREE) != 0)
        return efs_fail(err, -EINVAL, "an archive has no part \"%s\"; clear the cache", job->part);
    int rc = job->format == EFS_FORMAT_ZIP ? 0 : refuse_if_compressed(job->reader, err);
    return rc < 0 ? rc : index_archive(job, bytes, length, err);
}

int efs_format_scratch_bytes(const struct efs_decoding *job, uint64_t *bytes, struct efs_error *err)
{
    switch (job->view->codec) {
    case EFS_CODEC_ARRAY:
        return efs_array_scratch_bytes(job, bytes, err);
    case EFS_CODEC_ZIP:
        return efs_zip_scratch_bytes(job, bytes, err);
    default:
        return efs_hdf5_scratch_bytes(job, bytes, err);
    }
}

int efs_format_decode(struct efs_formats *formats, const struct efs_decoding *job,
                      struct efs_error *err)
{
    switch (job->view->codec) {
    case EFS_CODEC_ARRAY:
        return efs_array_decode(job, err);
    case EFS_CODEC_ZIP:
        return efs_zip_decode(formats->streams, job, err);
    default:
        return efs_hdf5_decode(formats->hdf5, job, err);
    }
}
