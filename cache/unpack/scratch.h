/* The memory that decoding works in, given out in turn. Any thread, under no lock. */
#ifndef EFS_UNPACK_SCRATCH_H
#define EFS_UNPACK_SCRATCH_H

#include <pthread.h>

#include "cache/util/base.h"

struct efs_scratch {
    uint64_t limit_bytes;

    pthread_mutex_t lock; /* guards the fields below; take no other lock under it */
    pthread_cond_t changed;
    uint64_t used_bytes, next_ticket, serving;
    void *spare; /* left for the next in line, because new pages cost more than decoding does */
};

void efs_scratch_init(struct efs_scratch *s, uint64_t limit_bytes);
void efs_scratch_destroy(struct efs_scratch *s);

/* Waits until the bytes are within the limit, or are the only ones in use. NULL without memory. */
void *efs_scratch_take(struct efs_scratch *s, uint64_t bytes);
void efs_scratch_give_back(struct efs_scratch *s, void *memory, uint64_t bytes);

#endif
