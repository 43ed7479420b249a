/* The file driver through which libhdf5 reads the container and the other objects of its source. */
#ifndef EFS_FORMAT_HDF5_DRIVER_H
#define EFS_FORMAT_HDF5_DRIVER_H

#include "cache/format/hdf5/job.h"

/* Once, before any job. */
bool efs_h5_set_up_library(void);

/* Fills in the job from its reader. */
int efs_h5_open_container(struct efs_h5_job *job, struct efs_error *err);

/* Makes a job for reading the own structures of the file of `holder`, be that the container or not.
 */
int efs_h5_enter_file(const struct efs_h5_job *job, hid_t holder, struct efs_h5_job *inside,
                      struct efs_error *err);

/* The reader's object for a file that is named in the file of `holder`. */
int efs_h5_find_beside(struct efs_h5_job *job, hid_t holder, const char *name, unsigned *object,
                       struct efs_error *err);
/* Opens that with libhdf5. */
int efs_h5_open_beside(struct efs_h5_job *job, hid_t holder, const char *name, hid_t *file,
                       struct efs_error *err);

#endif
