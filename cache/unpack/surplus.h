/* The chunks of a job that nobody has asked for yet. Left out, they cost the same work again. */
#ifndef EFS_UNPACK_SURPLUS_H
#define EFS_UNPACK_SURPLUS_H

#include "cache/unpack/job.h"

/* Binds the job, adding those that are worth their memory. Under no lock; may wait for the disk. */
void efs_surplus_bind(struct efs_band_job *job);

#endif
