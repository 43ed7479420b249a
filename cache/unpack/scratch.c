/* The memory that decoding works in. */
#include "cache/unpack/scratch.h"

#include <stdlib.h>

void efs_scratch_init(struct efs_scratch *s, uint64_t limit_bytes)
{
    *s = (struct efs_scratch){.limit_bytes = limit_bytes};
    pthread_mutex_init(&s->lock, NULL);
    pthread_cond_init(&s->changed, NULL);
}

void efs_scratch_destroy(struct efs_scratch *s)
{
    pthread_cond_destroy(&s->changed);
    pthread_mutex_destroy(&s->lock);
}

void *efs_scratch_take(struct efs_scratch *s, uint64_t bytes)
{
    pthread_mutex_lock(&s->lock);
    uint64_t ticket = s->next_ticket++;
    while (ticket != s->serving || (s->used_bytes > 0 && s->used_bytes + bytes > s->limit_bytes))
        pthread_cond_wait(&s->changed, &s->lock);
    s->serving++;
    s->used_bytes += bytes;
    void *spare = s->spare;
    s->spare = NULL;
    pthread_cond_broadcast(&s->changed);
    pthread_mutex_unlock(&s->lock);

    void *memory = realloc(spare, efs_max(bytes, 1));
    if (!memory)
        efs_scratch_give_back(s, spare, bytes);
    return memory;
}

void efs_scratch_give_back(struct efs_scratch *s, void *memory, uint64_t bytes)
{
    pthread_mutex_lock(&s->lock);
    s->used_bytes -= bytes;
    if (!s->spare && s->serving != s->next_ticket) {
        s->spare = memory;
        memory = NULL;
    }
    pthread_cond_broadcast(&s->changed);
    pthread_mutex_unlock(&s->lock);
    free(memory);
}
