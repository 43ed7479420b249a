/* Plans that run on ahead of a track, for as long as its readers keep to it. Use only under the
 * monitor. */
#ifndef EFS_GUESS_SCAN_H
#define EFS_GUESS_SCAN_H

#include "cache/guess/habit.h"
#include "cache/guess/track.h"
#include "cache/predict/scheduler.h"

struct efs_scan {
    struct efs_plan *plan; /* NULL while the slot is free */
    enum efs_track_order order;
    uint64_t reads_before; /* those that led to it */

    uint32_t first_place, place; /* in the history: where it began, and how far it is planned */

    uint32_t kind;
    struct efs_node *cursor; /* in the listing: how far it is planned */
    struct efs_node *top;    /* holds all that has been read */
    uint64_t border;         /* the first entry outside `top`, or UINT64_MAX */
    unsigned passed_over;    /* nodes since the last file of the kind */
};

/* Start from zero, with what it borrows. */
struct efs_scans {
    struct efs_scheduler *scheduler;
    const struct efs_habits *habits;
    const struct efs_history *history;
    struct efs_scan slots[32];
};

void efs_scans_begin(struct efs_scans *all, const struct efs_track *track, uint64_t now_us);

/* Extends the plans as far as their readers have earned, and ends those that they have left. */
void efs_scans_advance(struct efs_scans *all);

#endif
