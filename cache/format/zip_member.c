/* The codec of a zip's member, and the way of most: one read, one call to inflate, one checksum. */
#include "cache/format/zip_member.h"

#include <libdeflate.h>
#include <string.h>

#include "cache/format/sink.h"

int efs_zip_damaged(struct efs_zip_reading *r, const char *what)
{
    r->damaged = true;
    return efs_fail(r->err, -EBADMSG, "the member %s is damaged: %s; fetch or pack the zip again",
                    r->name, what);
}

int efs_zip_data_offset(struct efs_zip_reading *r, const uint8_t *header, uint64_t *offset)
{
    if (memcmp(header, EFS_ZIP_LOCAL_SIGNATURE, 4) != 0)
        return efs_zip_damaged(r, "its header is not where the directory says");
    uint64_t data = r->member->header_offset + EFS_ZIP_LOCAL_BYTES + efs_zip_16(header + 26) +
                    efs_zip_16(header + 28);
    if (data + r->member->stored_bytes > r->reader->size_bytes)
        return efs_zip_damaged(r, "it reaches past the end of the zip");
    *offset = data;
    return 0;
}

static int read_stored(struct efs_zip_reading *r, uint8_t *scratch, const uint8_t **stored)
{
    const struct efs_zip_member *m = r->member;
    struct efs_reader *reader = r->reader;
    uint64_t length =
        efs_min(m->header_bytes + m->stored_bytes, reader->size_bytes - m->header_offset);
    uint64_t data = 0;
    int rc = reader->read(reader, EFS_CONTAINER_OBJECT, m->header_offset, length, scratch, r->err);
    if (rc == 0)
        rc = efs_zip_data_offset(r, scratch, &data);
    if (rc < 0)
        return rc;
    if (data - m->header_offset <= m->header_bytes) {
        *stored = scratch + (data - m->header_offset);
        return 0;
    }
    *stored = scratch;
    return reader->read(reader, EFS_CONTAINER_OBJECT, data, m->stored_bytes, scratch, r->err);
}

static int inflate_whole(struct efs_zip_reading *r, const uint8_t *stored, uint8_t *out)
{
    struct libdeflate_decompressor *d = libdeflate_alloc_decompressor();
    if (!d)
        return efs_fail_memory(r->err);
    enum libdeflate_result result =
        libdeflate_deflate_decompress(d, stored, r->member->stored_bytes, out, r->size_bytes, NULL);
    libdeflate_free_decompressor(d);
    return result == LIBDEFLATE_SUCCESS ? 0 : efs_zip_damaged(r, "it does not inflate to its size");
}

int efs_zip_read_whole(struct efs_zip_reading *r, uint8_t *scratch, const uint8_t **bytes)
{
    const struct efs_zip_member *m = r->member;
    int rc = read_stored(r, scratch, bytes);
    if (rc == 0 && m->method == EFS_ZIP_DEFLATED) {
        uint8_t *out = scratch + m->header_bytes + m->stored_bytes;
        rc = inflate_whole(r, *bytes, out);
        *bytes = out;
    }
    if (rc == 0 && libdeflate_crc32(0, *bytes, r->size_bytes) != m->crc)
        return efs_zip_damaged(r, "its checksum is wrong");
    return rc;
}

/* NULL, with *err set, if they are not what efs_zip_index() writes. */
static const struct efs_zip_member *parameters_of(const struct efs_decoding *job,
                                                  struct efs_error *err)
{
    const struct efs_index_view *v = job->view;
    const struct efs_zip_member *m = (const void *)efs_index_at(job->index, v->parameters);
    if (v->parameters.length == sizeof *m && m->header_bytes >= EFS_ZIP_LOCAL_BYTES &&
        (m->header_offset | m->stored_bytes) < UINT64_C(1) << 62 &&
        (m->method == EFS_ZIP_DEFLATED ||
         (m->method == EFS_ZIP_STORED && m->stored_bytes == v->size_bytes &&
          efs_zip_whole_bytes(m, v->size_bytes) <= EFS_ZIP_WHOLE_BYTES)))
        return m;
    efs_error_set(err, -EBADMSG, "the index of the member %s is damaged; clear the cache",
                  efs_index_at(job->index, v->name));
    return NULL;
}

int efs_zip_scratch_bytes(const struct efs_decoding *job, uint64_t *bytes, struct efs_error *err)
{
    const struct efs_zip_member *m = parameters_of(job, err);
    if (!m)
        return -EBADMSG;
    uint64_t whole = efs_zip_whole_bytes(m, job->view->size_bytes);
    *bytes = whole <= EFS_ZIP_WHOLE_BYTES ? whole : EFS_ZIP_STREAM_SCRATCH_BYTES;
    return 0;
}

int efs_zip_decode(struct efs_zip_streams *streams, const struct efs_decoding *job,
                   struct efs_error *err)
{
    struct efs_zip_reading r = {.member = parameters_of(job, err),
                                .name = efs_index_at(job->index, job->view->name),
                                .size_bytes = job->view->size_bytes,
                                .reader = job->reader,
                                .err = err};
    if (!r.member)
        return -EBADMSG;
    if (r.member->header_offset + EFS_ZIP_LOCAL_BYTES > job->reader->size_bytes)
        return efs_zip_damaged(&r, "it lies past the end of the zip");
    if (efs_zip_whole_bytes(r.member, r.size_bytes) > EFS_ZIP_WHOLE_BYTES)
        return efs_zip_stream(streams, &r, job);
    const uint8_t *bytes = NULL;
    int rc = efs_zip_read_whole(&r, job->scratch, &bytes);
    if (rc == 0)
        efs_sink_write(job, 0, bytes, r.size_bytes);
    return rc;
}
