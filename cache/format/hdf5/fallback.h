/* Decoding by libhdf5, for what the daemon cannot decode itself. */
#ifndef EFS_FORMAT_HDF5_FALLBACK_H
#define EFS_FORMAT_HDF5_FALLBACK_H

#include "cache/format/hdf5/job.h"
#include "cache/format/hdf5_wire.h"

/* Gives a span of the view, which lasts as long as the process. Only once for each job. */
int efs_h5_decode(struct efs_h5_job *job, const struct efs_library_view *view, uint64_t offset,
                  uint64_t length, const uint8_t **bytes, struct efs_error *err);

#endif
