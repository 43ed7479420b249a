/* Threads, and pools of them that run tasks. */
#include "cache/util/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

struct efs_pool {
    pthread_mutex_t lock; /* guards all that changes */
    pthread_cond_t changed;
    struct efs_link queue;
    bool closing;
    const char *name;
    unsigned most, started, idle, queued;
    pthread_t threads[];
};

int efs_thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument,
                     struct efs_error *err)
{
    /* Faults stay deliverable: the store catches those of a damaged map. */
    static const int faults[] = {SIGBUS, SIGSEGV, SIGFPE, SIGILL, SIGABRT};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < EFS_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int rc = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (rc != 0)
        return efs_fail(err, -rc, "cannot start a thread: %s; raise `ulimit -u`", strerror(rc));
    pthread_setname_np(*thread, name);
    return 0;
}

void efs_thread_be_patient(void)
{
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
}

static void *work(void *argument)
{
    struct efs_pool *pool = argument;
    efs_thread_be_patient();
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        struct efs_link *link = efs_list_pop(&pool->queue);
        if (link) {
            struct efs_task *task = efs_container(link, struct efs_task, link);
            pool->queued--;
            pool->idle--;
            pthread_mutex_unlock(&pool->lock);
            task->run(task);
            pthread_mutex_lock(&pool->lock);
            pool->idle++;
        } else if (pool->closing) {
            break;
        } else {
            pthread_cond_wait(&pool->changed, &pool->lock);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static int add_thread(struct efs_pool *pool, struct efs_error *err)
{
    int rc = efs_thread_start(&pool->threads[pool->started], pool->name, work, pool, err);
    pool->started += rc == 0;
    pool->idle += rc == 0;
    return rc;
}

int efs_pool_open(const char *name, unsigned threads, struct efs_pool **out, struct efs_error *err)
{
    struct efs_pool *pool = calloc(1, sizeof *pool + threads * sizeof(pthread_t));
    if (!pool)
        return efs_fail_memory(err);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    efs_list_init(&pool->queue);
    pool->name = name;
    pool->most = threads;
    int rc = add_thread(pool, err);
    if (rc < 0) {
        efs_pool_close(pool);
        return rc;
    }
    *out = pool;
    return 0;
}

static void enqueue(struct efs_pool *pool, struct efs_task *task, bool first)
{
    pthread_mutex_lock(&pool->lock);
    efs_list_append(first ? pool->queue.next : &pool->queue, &task->link);
    if (++pool->queued > pool->idle && pool->started < pool->most && !pool->closing)
        add_thread(pool, NULL); /* without it, the task only waits longer */
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->changed);
}

void efs_pool_submit(struct efs_pool *pool, struct efs_task *task)
{
    enqueue(pool, task, false);
}

void efs_pool_submit_first(struct efs_pool *pool, struct efs_task *task)
{
    enqueue(pool, task, true);
}

void efs_pool_close(struct efs_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
