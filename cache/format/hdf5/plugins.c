/* The daemon's filters, lent to libhdf5. */
#include "cache/format/hdf5/plugins.h"

#include <hdf5.h>

#include "cache/format/filter.h"

/* No chunk is larger. */
#define LARGEST_CHUNK (4 * EFS_GIB)

/* libhdf5 takes the cause from its error stack. */
static size_t refuse(const char *cause)
{
    H5Epush2(H5E_DEFAULT, __FILE__, __func__, __LINE__, H5E_ERR_CLS, H5E_PLINE, H5E_CANTFILTER,
             "%s", cause);
    return 0;
}

static size_t undo(uint32_t id, unsigned flags, size_t value_count, const unsigned *values,
                   size_t bytes, size_t *capacity, void **buffer)
{
    static struct efs_filter_tools tools;
    struct efs_filter filter = {id, efs_min(value_count, EFS_FILTER_MAX_VALUES), {0}};
    for (size_t i = 0; i < filter.value_count; i++)
        filter.values[i] = values[i];
    if (!(flags & H5Z_FLAG_REVERSE) || !efs_filter_known(&filter))
        return refuse("its filter has settings that are not supported");

    /* A filter is not told the size of its chunk. Pages that stay unused cost nothing. */
    struct efs_filter_job job = {.in = *buffer, .in_bytes = bytes, .capacity = 4 * bytes + 4096};
    for (;; job.capacity *= 4) {
        struct efs_error err;
        job.out = H5allocate_memory(job.capacity, true);
        if (!job.out)
            return refuse("memory ran out");
        int rc = efs_filter_undo(&tools, &filter, &job, &err);
        if (rc == 0)
            break;
        H5free_memory(job.out);
        if (rc != -ENOSPC || job.capacity >= LARGEST_CHUNK)
            return refuse(err.text);
    }
    H5free_memory(*buffer);
    *buffer = job.out;
    *capacity = job.capacity;
    return job.out_bytes;
}

/* Nor is a filter told which one it is. */
#define DEFINE_UNDO(function, id)                                                                  \
    static size_t function(unsigned flags, size_t value_count, const unsigned *values,             \
                           size_t bytes, size_t *capacity, void **buffer)                          \
    {                                                                                              \
        return undo(id, flags, value_count, values, bytes, capacity, buffer);                      \
    }

DEFINE_UNDO(undo_lzf, EFS_FILTER_LZF)
DEFINE_UNDO(undo_blosc, EFS_FILTER_BLOSC)
DEFINE_UNDO(undo_lz4, EFS_FILTER_LZ4)
DEFINE_UNDO(undo_bitshuffle, EFS_FILTER_BITSHUFFLE)
DEFINE_UNDO(undo_zstd, EFS_FILTER_ZSTD)

void efs_h5_register_filters(void)
{
    static const H5Z_class2_t classes[] = {
        {.id = EFS_FILTER_LZF, .name = "lzf", .filter = undo_lzf},
        {.id = EFS_FILTER_BLOSC, .name = "blosc", .filter = undo_blosc},
        {.id = EFS_FILTER_LZ4, .name = "lz4", .filter = undo_lz4},
        {.id = EFS_FILTER_BITSHUFFLE, .name = "bitshuffle", .filter = undo_bitshuffle},
        {.id = EFS_FILTER_ZSTD, .name = "zstd", .filter = undo_zstd},
    };
    for (size_t i = 0; i < EFS_COUNT(classes); i++) {
        H5Z_class2_t class = classes[i];
        class.version = H5Z_CLASS_T_VERS;
        class.decoder_present = 1;
        H5Zregister(&class);
    }
}
