/* Datasets whose elements lie in other datasets or files. */
#include "cache/format/hdf5/sources.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/chunks.h"
#include "cache/format/hdf5/confine.h"
#include "cache/format/hdf5/driver.h"
#include "cache/format/hdf5/raw.h"
#include "cache/util/table.h"

#define MOST_NESTING 8
#define NAME_BYTES 4096

struct mapping {
    struct efs_h5_job *job;
    hid_t dataset, settings;
    size_t number;
    unsigned nesting;
    struct efs_error *err;
};

static int open_sources(struct mapping m, uint64_t first_row, uint64_t last_row);

int efs_h5_load_filters(hid_t settings, struct efs_error *err)
{
    int rc = 0;
    for (int i = 0, count = H5Pget_nfilters(settings); i < count; i++) {
        char name[64] = "";
        H5Z_filter_t id = H5Pget_filter2(settings, i, NULL, NULL, NULL, sizeof name, name, NULL);
        if (!efs_h5_load_filter(id))
            rc =
                efs_fail(err, -ENOTSUP,
                         "it needs filter %d (%s), which is not installed; mount with its plugin, "
                         "built for libhdf5 " EFS_TEXT_OF(H5_VERS_MAJOR) "." EFS_TEXT_OF(
                             H5_VERS_MINOR) ", in HDF5_PLUGIN_PATH, or recompress it with h5repack",
                         id, name[0] ? name : "unnamed");
    }
    return rc;
}

/* In a source's names, %b stands for the number of a block and %% for itself. Returns whether the
 * number occurs. */
static bool expand(const char *pattern, uint64_t block, struct efs_buffer *name)
{
    bool numbered = false;
    efs_buffer_append(name, "", 0);
    for (; *pattern; pattern++) {
        if (pattern[0] == '%' && pattern[1] && *++pattern == 'b') {
            efs_buffer_printf(name, "%" PRIu64, block);
            numbered = true;
        } else {
            efs_buffer_append(name, pattern, 1);
        }
    }
    return numbered;
}

/* libhdf5 would go on to try the last part of the name, and perhaps find another file by it. */
static herr_t refuse_absolute(const char *parent_file, const char *parent_group, const char *file,
                              const char *object, unsigned *flags, hid_t access, void *context)
{
    (void)parent_file, (void)parent_group, (void)object, (void)flags, (void)access, (void)context;
    return file[0] == '/' ? -1 : 0;
}

static bool holds_selection(const struct mapping *m, hid_t source)
{
    hsize_t shape[H5S_MAX_RANK], start[H5S_MAX_RANK], end[H5S_MAX_RANK];
    hid_t space = H5Dget_space(source), wanted = H5Pget_virtual_srcspace(m->settings, m->number);
    int rank = H5Sget_simple_extent_dims(space, shape, NULL);
    bool holds = rank >= 0;
    if (holds && H5Sget_select_type(wanted) == H5S_SEL_HYPERSLABS &&
        H5Sget_select_bounds(wanted, start, end) >= 0) {
        holds = H5Sget_simple_extent_ndims(wanted) == rank;
        for (int i = 0; holds && i < rank; i++)
            holds = end[i] < shape[i] || end[i] == H5S_UNLIMITED;
    }
    H5Sclose(space);
    H5Sclose(wanted);
    return holds;
}

/* Once, though many mappings may share a source. */
static int check_chunks(const struct mapping *m, hid_t source)
{
    static struct efs_table sound; /* by object and address */
    static const char objects[EFS_WIRE_MAX_OBJECTS + 1];
    if (!sound.buckets && efs_table_init(&sound) < 0)
        return efs_h5_no_memory(m->err);
    H5O_info_t info;
    if (H5Oget_info2(source, &info, H5O_INFO_BASIC) < 0)
        return efs_h5_library_failure(m->err);
    struct efs_h5_job inside;
    int rc = efs_h5_enter_file(m->job, source, &inside, m->err);
    if (rc < 0 || efs_table_find(&sound, &objects[inside.object], info.addr))
        return rc;
    rc = efs_h5_check_chunks(&inside, source, m->err);
    struct efs_table_entry *entry = rc == 0 ? malloc(sizeof *entry) : NULL;
    if (entry)
        efs_table_add(&sound, entry, &objects[inside.object], info.addr);
    return rc;
}

static int check_source(const struct mapping *m, hid_t source)
{
    struct mapping inner = {m->job, source, H5Dget_create_plist(source), 0, m->nesting + 1, m->err};
    int rc = inner.settings < 0 ? efs_h5_library_failure(m->err) : 0;
    if (rc == 0 && H5Pget_external_count(inner.settings) > 0)
        rc = efs_fail(m->err, -ENOTSUP, "it has external storage; read it directly");
    if (rc == 0)
        rc = H5Pget_layout(inner.settings) == H5D_VIRTUAL
                 ? open_sources(inner, 0, UINT64_MAX)
                 : efs_h5_load_filters(inner.settings, m->err);
    if (rc == 0 && H5Pget_layout(inner.settings) == H5D_CHUNKED)
        rc = check_chunks(m, source);
    if (rc == 0 && !holds_selection(m, source))
        rc = efs_fail(m->err, -EBADMSG, "it is smaller than the mapping says; put it back");
    H5Pclose(inner.settings);
    return rc;
}

static int open_source(const struct mapping *m, const char *file_name, const char *dataset_name)
{
    hid_t file = m->dataset;
    int rc = 0;
    if (strcmp(file_name, ".") != 0)
        rc = efs_h5_open_beside(m->job, m->dataset, file_name, &file, m->err);
    if (rc < 0)
        return efs_fail(m->err, -EBADMSG, "its virtual source %s", m->err->text);
    hid_t access = H5Pcreate(H5P_DATASET_ACCESS), root = H5Gopen2(file, "/", H5P_DEFAULT);
    H5Pset_elink_cb(access, refuse_absolute, NULL);
    hid_t source = H5Dopen2(root, dataset_name, access);
    if (source < 0)
        rc = efs_fail(m->err, -EBADMSG, "it is missing or outside the source (%s); put it back",
                      efs_h5_cause());
    else
        rc = check_source(m, source);
    H5Gclose(root);
    H5Pclose(access);
    if (rc < 0 && m->nesting == 0)
        efs_error_set(m->err, rc, "its virtual source %s in %s: %s", dataset_name, file_name,
                      m->err->text);
    return rc;
}

/* How many blocks of an unlimited selection begin within the dataset's present shape. */
static uint64_t count_blocks(const struct mapping *m, hid_t selection)
{
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], block[H5S_MAX_RANK];
    hsize_t shape[H5S_MAX_RANK];
    hid_t space = H5Dget_space(m->dataset);
    int rank = H5Sget_simple_extent_dims(space, shape, NULL);
    H5Sclose(space);
    if (rank != H5Sget_simple_extent_ndims(selection) ||
        H5Sget_regular_hyperslab(selection, start, stride, count, block) < 0)
        return 1;
    for (int i = 0; i < rank; i++)
        if (count[i] == H5S_UNLIMITED && stride[i] > 0 && shape[i] > start[i])
            return (shape[i] - start[i] - 1) / stride[i] + 1;
    return 1;
}

static int open_mapping(const struct mapping *m, hid_t selection)
{
    char file_pattern[NAME_BYTES], dataset_pattern[NAME_BYTES];
    if ((size_t)H5Pget_virtual_filename(m->settings, m->number, file_pattern, NAME_BYTES) >=
            NAME_BYTES ||
        (size_t)H5Pget_virtual_dsetname(m->settings, m->number, dataset_pattern, NAME_BYTES) >=
            NAME_BYTES)
        return efs_h5_damaged(m->err, "list of virtual sources");
    int rc = 0;
    for (uint64_t block = 0, blocks = 1; rc == 0 && block < blocks; block++) {
        struct efs_buffer file = EFS_H5_BUFFER, dataset = EFS_H5_BUFFER;
        bool numbered = expand(file_pattern, block, &file);
        numbered |= expand(dataset_pattern, block, &dataset);
        if (numbered && block == 0)
            blocks = count_blocks(m, selection);
        rc = file.error || dataset.error ? efs_h5_no_memory(m->err)
                                         : open_source(m, file.data, dataset.data);
        efs_buffer_free(&file);
        efs_buffer_free(&dataset);
    }
    return rc;
}

static bool may_meet(hid_t selection, uint64_t first_row, uint64_t last_row)
{
    hsize_t start[H5S_MAX_RANK], end[H5S_MAX_RANK];
    if (H5Sget_select_type(selection) != H5S_SEL_HYPERSLABS ||
        H5Sget_select_bounds(selection, start, end) < 0)
        return true;
    return start[0] <= last_row && end[0] >= first_row;
}

static int open_sources(struct mapping m, uint64_t first_row, uint64_t last_row)
{
    size_t count;
    if (m.nesting > MOST_NESTING)
        return efs_fail(m.err, -EBADMSG, "virtual sources are nested over %d deep; undo the ring",
                        MOST_NESTING);
    if (H5Pget_virtual_count(m.settings, &count) < 0)
        return efs_h5_library_failure(m.err);
    int rc = 0;
    for (; rc == 0 && m.number < count; m.number++) {
        hid_t selection = H5Pget_virtual_vspace(m.settings, m.number);
        if (may_meet(selection, first_row, last_row))
            rc = open_mapping(&m, selection);
        H5Sclose(selection);
    }
    return rc;
}

int efs_h5_open_sources(struct efs_h5_job *job, hid_t dataset, uint64_t first_row,
                        uint64_t last_row, struct efs_error *err)
{
    struct mapping m = {job, dataset, H5Dget_create_plist(dataset), .err = err};
    int rc = open_sources(m, first_row, last_row);
    H5Pclose(m.settings);
    return rc;
}

int efs_h5_read_external(struct efs_h5_job *job, hid_t dataset, hid_t settings, uint64_t offset,
                         uint64_t length, uint8_t *into, struct efs_error *err)
{
    for (int i = 0, count = H5Pget_external_count(settings); i < count && length > 0; i++) {
        char name[NAME_BYTES + 1] = "";
        off_t start;
        hsize_t size_bytes;
        if (H5Pget_external(settings, i, NAME_BYTES, name, &start, &size_bytes) < 0 || start < 0)
            break;
        uint64_t piece = efs_min(length, efs_less(size_bytes, offset));
        unsigned object;
        if (piece > 0 && efs_h5_find_beside(job, dataset, name, &object, err) < 0)
            return efs_fail(err, -EBADMSG, "its external storage %s", err->text);
        if (piece > 0 &&
            job->reader->read(job->reader, object, start + offset, piece, into, NULL) < 0)
            return efs_fail(err, -EBADMSG, "its external storage %s is cut short; copy it again",
                            name);
        offset = efs_less(offset, size_bytes);
        into += piece;
        length -= piece;
    }
    return length > 0 ? efs_h5_damaged(err, "list of external files") : 0;
}
