/* Notices misses in no known order, and says where more of them are to be expected. Use only under
 * the monitor. */
#ifndef EFS_GUESS_SCATTER_H
#define EFS_GUESS_SCATTER_H

#include "cache/guess/habit.h"
#include "cache/guess/trail.h"

/* One file, or the files of one kind in a directory. */
struct efs_area {
    struct efs_node *top;
    bool is_deep;     /* also those in the directories below */
    bool has_windows; /* the readers take parts from anywhere in a file */
    uint32_t kind;
};

/* Start from zero. */
struct efs_scatter {
    struct efs_trails trails;
    struct efs_miss {
        struct efs_node *file;
        uint32_t kind;
        bool is_return; /* to the middle of a file that had been left */
        uint64_t at_us;
    } recent[32];
    uint64_t misses;
    uint64_t streak; /* misses since there have been enough of them */
};

/* Notes a read that had to wait for the source. Returns true, with an area in *out, if that is
 * likely to be read all over. */
bool efs_scatter_note(struct efs_scatter *s, struct efs_node *file, uint64_t offset,
                      uint64_t length, uint64_t now_us, struct efs_area *out);

/* The recent misses of files like this one were in an order after all. */
void efs_scatter_excuse(struct efs_scatter *s, const struct efs_node *file);

#endif
