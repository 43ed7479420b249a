/* Datasets whose elements lie in other datasets or files. Errors give the cause and the remedy. */
#ifndef EFS_FORMAT_HDF5_SOURCES_H
#define EFS_FORMAT_HDF5_SOURCES_H

#include "cache/format/hdf5/job.h"

/* Makes sure that all sources of a virtual dataset's rows from `first_row` to `last_row` are there,
 * and inside the source. libhdf5 would give fill values for the others. They stay open, so that it
 * cannot fail to open them later. */
int efs_h5_open_sources(struct efs_h5_job *job, hid_t dataset, uint64_t first_row,
                        uint64_t last_row, struct efs_error *err);

/* Reads bytes of external storage, which libhdf5 would open as local files, and pad with zeros. */
int efs_h5_read_external(struct efs_h5_job *job, hid_t dataset, hid_t settings, uint64_t offset,
                         uint64_t length, uint8_t *into, struct efs_error *err);

/* Loads the dataset's filters. Fails, naming it, if there is one that libhdf5 lacks. */
int efs_h5_load_filters(hid_t settings, struct efs_error *err);

#endif
