/* Copies areas to the disk cache while their readers go on missing. Each miss earns some bytes, so
 * the copying stops soon after the reading does. Use only under the monitor. */
#ifndef EFS_GUESS_FILL_H
#define EFS_GUESS_FILL_H

#include "cache/guess/scatter.h"
#include "cache/predict/scheduler.h"

/* Start from zero, with what it borrows. */
struct efs_fill {
    struct efs_scheduler *scheduler;
    const struct efs_habits *habits;
    struct efs_plan *plan; /* NULL while there is nothing to copy */
    struct efs_stretch {
        struct efs_area area;
        struct efs_habit habit;
        struct efs_node *cursor; /* next to be planned; NULL at the end */
        struct efs_node *sizing; /* the last file whose size was asked for */
        uint64_t offset;
        uint64_t missed_us;     /* the last time that a miss pointed here */
        uint64_t largest_bytes; /* of the files that were missed */
    } stretches[64];
    uint64_t earned_bytes, earned_us;
    uint64_t usual_bytes; /* stands in for sizes that are not known */
};

/* A miss in `file` is the `streak`th to suggest that area. */
void efs_fill_add(struct efs_fill *fill, struct efs_area area, struct efs_node *file,
                  uint64_t length, uint64_t streak, uint64_t now_us);

/* Plans as much as has been earned and fits the cache. */
void efs_fill_advance(struct efs_fill *fill);

#endif
