/* Which parts of a file the readers take, judged by the last few files of its kind. Pure. */
#ifndef EFS_GUESS_HABIT_H
#define EFS_GUESS_HABIT_H

#include "cache/predict/order.h"

/* Files are of one kind if their names end alike: in the same suffix, in any letter case. */
uint32_t efs_kind_of(const struct efs_node *file);

struct efs_habit {
    uint64_t head_bytes; /* UINT64_MAX: the whole file */
    uint64_t tail_bytes;
};

#define EFS_HABIT_WHOLE ((struct efs_habit){.head_bytes = UINT64_MAX})

static inline bool efs_habit_is_whole(struct efs_habit habit)
{
    return habit.head_bytes == UINT64_MAX;
}

/* Start from zero. */
struct efs_habits {
    struct efs_visit {
        const struct efs_node *file;
        uint32_t kind;
        struct efs_habit read;
    } recent[32];
    unsigned next;
};

/* A read that was `foreseen` counts only in a file that has had one that was not: most of those are
 * never seen, so the rest would give a false picture. */
void efs_habits_note(struct efs_habits *h, const struct efs_node *file, uint64_t offset,
                     uint64_t length, bool foreseen);

/* Whole files, until several have shown otherwise. */
struct efs_habit efs_habits_of(const struct efs_habits *h, uint32_t kind);

/* Writes what a reader with that habit takes of the file, and returns how many entries that is. */
size_t efs_habit_entries(struct efs_habit habit, struct efs_node *file,
                         struct efs_plan_entry entries[2]);

#endif
