/* Guesses within one file: that it is being read in order. Use only under the monitor. */
#ifndef EFS_GUESS_STREAM_H
#define EFS_GUESS_STREAM_H

#include "cache/guess/habit.h"
#include "cache/guess/trail.h"
#include "cache/predict/scheduler.h"

/* Start from zero, with what it borrows. */
struct efs_streams {
    struct efs_scheduler *scheduler;
    const struct efs_habits *habits;
    struct efs_trails trails;
};

void efs_streams_note(struct efs_streams *all, struct efs_node *file, uint64_t offset,
                      uint64_t length, uint64_t now_us);

#endif
