/* Where a dataset's chunks are.
 *
 * The six kinds of index are read here and not by libhdf5, whose calls for this take quadratic time
 * in some versions and give wrong places in others, and wait for one node after another. The time
 * taken follows the chunks that were written, however large the grid. */
#ifndef EFS_FORMAT_HDF5_CHUNKS_H
#define EFS_FORMAT_HDF5_CHUNKS_H

#include "cache/format/hdf5/btree.h"
#include "cache/format/hdf5/dataset.h"
#include "cache/util/text.h"

static inline uint64_t efs_h5_chunks_across(uint64_t extent, uint64_t chunk)
{
    return extent / chunk + (extent % chunk != 0);
}

/* The name of the part that holds the dataset's table. */
struct efs_short_text efs_h5_chunk_table_name(const struct efs_h5_dataset *d);

/* Returns 1 if `part` is no such name. The error leaves it to the reader to name the dataset. */
int efs_h5_build_chunk_table(struct efs_h5_job *job, const char *part, struct efs_error *err);

/* Fails if the index is damaged in a way that libhdf5 would not notice. That can only be so of the
 * oldest kind, as the others have checksums. */
int efs_h5_check_chunks(struct efs_h5_job *job, hid_t dataset, struct efs_error *err);

/* The rest is for the readers of the kinds of index. */

struct efs_h5_chunks {
    struct efs_h5_walk walk;
    const struct efs_h5_dataset *d;
    struct efs_buffer table; /* of struct efs_array_chunk */
};

/* Adds the chunks of `count` entries of an array, the first of which is at `index` in it. */
int efs_h5_add_entries(struct efs_h5_chunks *chunks, struct efs_h5_cursor *c, size_t entry_bytes,
                       uint64_t index, uint64_t count);

int efs_h5_read_fixed_array(struct efs_h5_chunks *chunks);
int efs_h5_read_extensible_array(struct efs_h5_chunks *chunks);

#endif
