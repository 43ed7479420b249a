/* What the kernel keeps a job from doing, whatever its file makes libhdf5 try. */
#ifndef EFS_FORMAT_HDF5_CONFINE_H
#define EFS_FORMAT_HDF5_CONFINE_H

#include "cache/format/hdf5/job.h"
#include "cache/format/hdf5_wire.h"

/* Bounds the process's memory, and lets it open no local file. From then on, running out of memory
 * ends the job with -ENOMEM. */
void efs_h5_confine(const struct efs_wire_request *request);

/* Whether libhdf5 has the filter, or has now loaded it from the plugin path. */
bool efs_h5_load_filter(H5Z_filter_t filter);

#endif
