/* Notices reads that follow one another within a file. Pure: it only remembers recent reads. */
#ifndef EFS_GUESS_TRAIL_H
#define EFS_GUESS_TRAIL_H

#include "cache/util/base.h"

/* Start from zero. */
struct efs_trails {
    struct efs_trail {
        const void *file;
        uint64_t end, run_bytes, last_used;
    } recent[64];
    uint64_t clock;
};

/* Notes a read, and returns how many bytes have been read in order up to its end, itself included.
 * Several readers of one file each leave a trail of their own. */
uint64_t efs_trails_note(struct efs_trails *t, const void *file, uint64_t offset, uint64_t length);

#endif
