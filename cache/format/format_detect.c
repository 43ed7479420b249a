/* Tells a file's format from its name and from its bytes. */
#include "cache/format/format_detect.h"

#include <string.h>
#include <strings.h>
#include <zlib.h>

#include "cache/format/tar_scan.h"
#include "cache/format/zip.h"

#define HEAD_BYTES (16 * EFS_KIB) /* what one miss fetches */
#define HDF5_SIGNATURE "\x89HDF\r\n\x1a\n"
#define HDF5_SIGNATURE_BYTES 8
#define HDF5_LEAST_USER_BLOCK 512

static const struct {
    enum efs_format format;
    bool certain;
    const char *endings[20];
} names[] = {
    {EFS_FORMAT_HDF5, true, {".h5", ".hdf5", ".he5", ".h5ad", ".loom", ".nc4"}},
    {EFS_FORMAT_HDF5, false, {".mat", ".nc", ".hdf"}},
    {EFS_FORMAT_TAR, true, {".tar"}},
    {EFS_FORMAT_ZIP, true, {".zip", ".npz"}},
    {EFS_FORMAT_COMPRESSED_TAR,
     true,
     {".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz", ".tar.zst", ".tar.zstd",
      ".tzst", ".tar.lz4", ".tar.lz", ".tar.lzma", ".tar.z"}},
};

static const struct efs_compressor compressors[] = {
    {"gzip", "\x1f\x8b\x08", 3},
    {"bzip2", "BZh", 3},
    {"xz", "\xfd\x37zXZ", 6},
    {"zstd", "\x28\xb5\x2f\xfd", 4},
    {"zstd", "\x50\x2a\x4d\x18", 4} /* from pzstd */,
    {"lz4", "\x04\x22\x4d\x18", 4},
    {"lzip", "LZIP", 4},
    {"lzma", "\x5d\0\0", 3},
    {"compress", "\x1f\x9d", 2},
};

enum efs_format efs_format_by_name(const char *name, bool *certain)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < EFS_COUNT(names); i++) {
        for (const char *const *ending = names[i].endings; *ending; ending++) {
            size_t ending_length = strlen(*ending);
            if (length > ending_length && strcasecmp(name + length - ending_length, *ending) == 0) {
                *certain = names[i].certain;
                return names[i].format;
            }
        }
    }
    *certain = false;
    return EFS_FORMAT_NONE;
}

static bool begins_with(const void *bytes, size_t length, const char *magic, size_t magic_bytes)
{
    return length >= magic_bytes && memcmp(bytes, magic, magic_bytes) == 0;
}

const struct efs_compressor *efs_format_compressor(const void *bytes, size_t length)
{
    for (size_t i = 0; i < EFS_COUNT(compressors); i++)
        if (begins_with(bytes, length, compressors[i].magic, compressors[i].magic_bytes))
            return &compressors[i];
    return NULL;
}

static bool inflates_to_tar(uint8_t *head, size_t length)
{
    enum {
        WITH_GZIP_HEADER = 16
    };
    uint8_t block[EFS_TAR_BLOCK_BYTES];
    z_stream z = {
        .next_in = head, .avail_in = (uInt)length, .next_out = block, .avail_out = sizeof block};
    if (inflateInit2(&z, MAX_WBITS + WITH_GZIP_HEADER) != Z_OK)
        return false;
    inflate(&z, Z_SYNC_FLUSH);
    inflateEnd(&z);
    return z.avail_out == 0 && efs_tar_is_header(block);
}

static enum efs_format by_head(uint8_t *head, size_t length, enum efs_format promised)
{
    bool tar_name = promised == EFS_FORMAT_TAR || promised == EFS_FORMAT_COMPRESSED_TAR;
    if (begins_with(head, length, HDF5_SIGNATURE, HDF5_SIGNATURE_BYTES))
        return EFS_FORMAT_HDF5;
    if (length >= EFS_TAR_BLOCK_BYTES &&
        (efs_tar_is_header(head) || (tar_name && efs_tar_all_zeros(head, EFS_TAR_BLOCK_BYTES))))
        return EFS_FORMAT_TAR;
    /* A member, the end of an empty zip, or the mark of a split one. */
    if (begins_with(head, length, "PK\3\4", 4) || begins_with(head, length, "PK\5\6", 4) ||
        begins_with(head, length, "PK\7\10", 4))
        return EFS_FORMAT_ZIP;
    if (efs_format_compressor(head, length) && (tar_name || inflates_to_tar(head, length)))
        return EFS_FORMAT_COMPRESSED_TAR;
    return EFS_FORMAT_NONE;
}

/* Looks at each power of two from `first` and below `limit`, all in one round trip. Returns 1 if
 * the signature is at one. */
static int has_user_block(struct efs_reader *r, uint64_t first, uint64_t limit,
                          struct efs_error *err)
{
    uint64_t end = efs_min(limit, efs_less(r->size_bytes, HDF5_SIGNATURE_BYTES - 1));
    for (uint64_t at = first; at < end; at *= 2)
        r->expect(r, EFS_CONTAINER_OBJECT, at, HDF5_SIGNATURE_BYTES);
    for (uint64_t at = first; at < end; at *= 2) {
        char found[HDF5_SIGNATURE_BYTES];
        int rc = r->read(r, EFS_CONTAINER_OBJECT, at, sizeof found, found, err);
        if (rc < 0)
            return rc;
        if (memcmp(found, HDF5_SIGNATURE, sizeof found) == 0)
            return 1;
    }
    return 0;
}

static int find_user_block(struct efs_reader *r, struct efs_error *err)
{
    int found = has_user_block(r, HDF5_LEAST_USER_BLOCK, HEAD_BYTES, err);
    return found ? found : has_user_block(r, HEAD_BYTES, INT64_MAX, err);
}

int efs_format_by_content(struct efs_reader *reader, const char *name, enum efs_format *out,
                          struct efs_error *err)
{
    uint8_t head[HEAD_BYTES] = {0};
    size_t length = efs_min(reader->size_bytes, sizeof head);
    int rc = length ? reader->read(reader, EFS_CONTAINER_OBJECT, 0, length, head, err) : 0;
    if (rc < 0)
        return rc;
    bool certain;
    enum efs_format promised = efs_format_by_name(name, &certain);
    enum efs_format format = by_head(head, length, promised);
    if (format == EFS_FORMAT_NONE && promised == EFS_FORMAT_ZIP) {
        rc = efs_zip_recognise(reader, err);
        format = rc > 0 ? EFS_FORMAT_ZIP : format;
    }
    /* A user block may hold an archive, and a tar's first member lies where a user block ends. */
    if (rc >= 0 &&
        (format == EFS_FORMAT_NONE || (format != EFS_FORMAT_HDF5 && promised == EFS_FORMAT_HDF5))) {
        rc = find_user_block(reader, err);
        format = rc > 0 ? EFS_FORMAT_HDF5 : format;
    }
    if (rc < 0)
        return rc;
    *out = format;
    return 0;
}
