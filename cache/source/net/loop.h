/* The network thread: epoll under a libcurl multi handle, and an inbox of tasks. */
#ifndef EFS_SOURCE_NET_LOOP_H
#define EFS_SOURCE_NET_LOOP_H

#include <curl/curl.h>

#include "cache/util/thread.h"

#define EFS_NEVER UINT64_MAX

struct efs_loop;

/* Both run on the loop's thread, outside any libcurl callback. */
struct efs_loop_hooks {
    void *context;
    /* A transfer has ended. Its handle is still in the multi handle. */
    void (*ended)(void *context, CURL *easy, CURLcode code);
    /* Ends each round. Whatever had arrived by `polled_us` has been handled, so timeouts are judged
     * by it, however long the round took. Returns when the next round is due, or EFS_NEVER. */
    uint64_t (*tend)(void *context, uint64_t polled_us);
};

/* Starts the thread. */
int efs_loop_open(const struct efs_loop_hooks *hooks, struct efs_loop **out, struct efs_error *err);

/* For the loop's thread only. */
CURLM *efs_loop_multi(struct efs_loop *loop);

/* Any thread. Tasks run on the loop's thread in the order given, outside any libcurl callback. */
void efs_loop_post(struct efs_loop *loop, struct efs_task *task);

/* Runs what was posted and ends the thread. No transfer may be left by then. Takes NULL. */
void efs_loop_close(struct efs_loop *loop);

#endif
