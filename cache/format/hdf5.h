/* The daemon's side of HDF5. libhdf5 runs in a program of its own, `epochfs-hdf5`, built from
 * cache/format/hdf5/, so that no file can crash or hang the daemon. Any thread. */
#ifndef EFS_FORMAT_HDF5_H
#define EFS_FORMAT_HDF5_H

#include "cache/format/format.h"

struct efs_hdf5;

/* Starts no process yet. These three are as those of efs_formats. */
int efs_hdf5_open(const struct efs_formats_config *config, struct efs_hdf5 **out,
                  struct efs_error *err);
void efs_hdf5_cancel(struct efs_hdf5 *h);
void efs_hdf5_close(struct efs_hdf5 *h);

int efs_hdf5_index(struct efs_hdf5 *h, const struct efs_indexing *job, void **bytes, size_t *length,
                   struct efs_error *err);

/* For EFS_CODEC_LIBRARY. */
int efs_hdf5_scratch_bytes(const struct efs_decoding *job, uint64_t *bytes, struct efs_error *err);
int efs_hdf5_decode(struct efs_hdf5 *h, const struct efs_decoding *job, struct efs_error *err);

#endif
