/* Threads, and pools of them that run tasks. */
#ifndef EFS_UTIL_THREAD_H
#define EFS_UTIL_THREAD_H

#include <pthread.h>

#include "cache/util/error.h"
#include "cache/util/list.h"

/* Starts a thread that takes no asynchronous signal. `name` has at most 15 characters. */
int efs_thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument,
                     struct efs_error *err);

/* From now on the calling thread keeps its share of the processors, but takes none from a running
 * thread just because it has woken. That thread may be the training loop. Pools do this. */
void efs_thread_be_patient(void);

/* Embedded in whatever needs the work done. `run` may free it or submit it again. */
struct efs_task {
    struct efs_link link;
    void (*run)(struct efs_task *task);
};

struct efs_pool;

/* Starts one thread, and more, up to `threads`, whenever a task would have to wait. */
int efs_pool_open(const char *name, unsigned threads, struct efs_pool **out, struct efs_error *err);

/* Any thread. Tasks start in the order given, but for those that are put first. */
void efs_pool_submit(struct efs_pool *pool, struct efs_task *task);
void efs_pool_submit_first(struct efs_pool *pool, struct efs_task *task);

/* Runs what is queued, and whatever that queues, then ends the threads. Takes NULL. */
void efs_pool_close(struct efs_pool *pool);

#endif
