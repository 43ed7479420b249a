/* What the kernel keeps a job from doing, whatever its file makes libhdf5 try. */
#ifndef EFS_FORMAT_HDF5_CONFINE_H
#define EFS_FORMAT_HDF5_CONFINE_H

#include "cache/format/hdf5/job.h"

/* Bounds the process's memory, and lets it open no local file. */
void efs_h5_confine(uint64_t memory_bytes);

/* Whether libhdf5 has the filter, or has now loaded it from the plugin path. */
bool efs_h5_load_filter(H5Z_filter_t filter);

#endif
