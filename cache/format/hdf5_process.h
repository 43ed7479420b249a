/* The running copies of the HDF5 program. Each does one job at a time. Any thread. */
#ifndef EFS_FORMAT_HDF5_PROCESS_H
#define EFS_FORMAT_HDF5_PROCESS_H

#include <sys/types.h>

#include "cache/util/error.h"

#define EFS_HDF5_PROGRAM "epochfs-hdf5"

struct efs_process {
    pid_t pid;
    int socket;
    bool used; /* it has been idle, so it may have been killed meanwhile */
};

struct efs_processes;

/* Starts none yet. */
int efs_processes_open(unsigned most, struct efs_processes **out, struct efs_error *err);
/* Makes efs_processes_take() fail, and hangs up on those that were taken. */
void efs_processes_cancel(struct efs_processes *all);
bool efs_processes_cancelled(struct efs_processes *all);
/* Once none is taken. Takes NULL. */
void efs_processes_close(struct efs_processes *all);

/* Waits for an idle one, or starts one. */
int efs_processes_take(struct efs_processes *all, struct efs_process **out, struct efs_error *err);
/* For one whose job has given its outcome. */
void efs_processes_give_back(struct efs_processes *all, struct efs_process *p);
/* For any other: ends it and its job, and returns its status as waitpid() does. */
int efs_processes_discard(struct efs_processes *all, struct efs_process *p);

#endif
