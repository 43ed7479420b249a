/* Notices readers that go from file to file in an order that is known: that of the listing, or that
 * in which the files were read before. Use only under the monitor. */
#ifndef EFS_GUESS_TRACK_H
#define EFS_GUESS_TRACK_H

#include "cache/guess/history.h"

enum efs_track_order {
    EFS_TRACK_LISTING,
    EFS_TRACK_HISTORY,
};

/* Some reads close to each other in one of those orders. A pool of workers leaves one track if they
 * take files in turn, and one each if they take long runs of them. */
struct efs_track {
    enum efs_track_order order;
    struct efs_node *first, *furthest;
    uint32_t place;       /* of `furthest`, in the history */
    uint64_t reads, span; /* how many files were read, and how many they lie among */
    uint64_t in_a_row;    /* how many of the last were each the very next in the listing */
    uint64_t began, used; /* by the clock below */
};

/* Start from zero, with the history's capacity. */
struct efs_tracks {
    struct efs_history history;
    struct efs_track recent[128];
    uint64_t clock; /* counts the files noted */
};

/* Notes that a file has been begun. Returns true, with the track in *found, if that makes one too
 * straight to be chance; it is then forgotten. */
bool efs_tracks_note(struct efs_tracks *t, struct efs_node *file, struct efs_track *found);

#endif
