/* Pacing for servers like Python's http.server, which let five connections wait to be accepted.
 *
 * The kernel drops the SYNs of any more and sends them again only after a second. So connections
 * are spaced out, one that seems lost is dialled again early, and where each request needs its own,
 * their number shrinks with every lost request and grows back slowly. Pure. */
#ifndef EFS_SOURCE_NET_BACKLOG_H
#define EFS_SOURCE_NET_BACKLOG_H

#include "cache/util/base.h"

/* Start from zero, which suits an ordinary server. */
struct efs_backlog {
    uint64_t connect_us; /* the shortest seen; 0 unless the backlog is short */
    uint64_t reply_us;   /* a running mean */
    unsigned window;     /* requests worth having under way; 0 unless each needs a connection */
    unsigned growth, burst_count;
    uint64_t burst_ms, shrunk_us;
};

/* For each reply of such a server. `connect_us` is 0 on a reused connection. */
void efs_backlog_note_reply(struct efs_backlog *b, bool closes, uint64_t connect_us,
                            uint64_t reply_us, unsigned under_way);
void efs_backlog_note_loss(struct efs_backlog *b, bool had_connected, uint64_t now_us);

/* Whether another request may start in this millisecond; if so, it is counted. */
bool efs_backlog_admit(struct efs_backlog *b, uint64_t now_us);

/* How long to wait for a connection, and then for a file's reply, before dialling again; or
 * UINT64_MAX. The second covers a handshake that only our side, or a proxy, completed. */
uint64_t efs_backlog_connect_wait_us(const struct efs_backlog *b, unsigned redials);
uint64_t efs_backlog_reply_wait_us(const struct efs_backlog *b);

#endif
