/* Notices reads that follow one another within a file. */
#include "cache/guess/trail.h"

uint64_t efs_trails_note(struct efs_trails *t, const void *file, uint64_t offset, uint64_t length)
{
    /* The kernel has a few reads under way at once, and they may overtake each other. */
    uint64_t slack = efs_max(256 * EFS_KIB, length);
    struct efs_trail *found = NULL, *oldest = &t->recent[0];
    for (size_t i = 0; i < EFS_COUNT(t->recent) && !found; i++) {
        struct efs_trail *trail = &t->recent[i];
        if (trail->file == file && offset <= trail->end + slack &&
            offset + length + slack >= trail->end)
            found = trail;
        else if (trail->last_used < oldest->last_used)
            oldest = trail;
    }
    if (!found) {
        found = oldest;
        *found = (struct efs_trail){.file = file};
    }
    found->end = efs_max(found->end, offset + length);
    found->run_bytes += length;
    found->last_used = ++t->clock;
    return found->run_bytes;
}
