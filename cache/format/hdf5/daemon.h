/* A job's line to the daemon. If that is lost, the process ends. */
#ifndef EFS_FORMAT_HDF5_DAEMON_H
#define EFS_FORMAT_HDF5_DAEMON_H

#include "cache/format/hdf5_wire.h"
#include "cache/format/reader.h"

/* Waits for a request, and gives its text, which ends in a NUL, and its reader. From then on
 * SIGPROF ends the process if it stops getting anywhere: that is, reading bytes that it has not
 * read before, or reporting progress. */
void efs_h5_await_request(struct efs_wire_request *request, const char **text,
                          struct efs_reader **reader);

void efs_h5_give_result(const void *bytes, uint64_t length);
void efs_h5_give_failure(const struct efs_error *err);
_Noreturn void efs_h5_end_for_memory(void);

#endif
