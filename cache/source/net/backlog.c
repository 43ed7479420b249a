/* Adapts to a server with a short listen backlog. */
#include "cache/source/net/backlog.h"

#include "cache/util/clock.h"

#define FIRST_WINDOW 40
#define MIN_WINDOW 16
#define MAX_WINDOW 256
#define BURST 3 /* requests a millisecond */
#define REPLIES_PER_GROWTH 32
#define CONNECT_SLACK_US (10 * EFS_MS)
#define REPLY_SLACK_US (300 * EFS_MS)

void efs_backlog_note_reply(struct efs_backlog *b, bool closes, uint64_t connect_us,
                            uint64_t reply_us, unsigned under_way)
{
    if (connect_us)
        b->connect_us = efs_min(b->connect_us ?: UINT64_MAX, connect_us);
    b->reply_us = b->reply_us ? (7 * b->reply_us + reply_us) / 8 : reply_us;
    if (closes && !b->window)
        b->window = FIRST_WINDOW;
    if (b->window && under_way >= b->window / 2 && ++b->growth % REPLIES_PER_GROWTH == 0)
        b->window = efs_min(b->window + 1, MAX_WINDOW);
}

void efs_backlog_note_loss(struct efs_backlog *b, bool had_connected, uint64_t now_us)
{
    b->growth = 0;
    /* A lost SYN costs little time. One overflow loses several requests, and counts once. */
    if (!had_connected || !b->window || now_us < b->shrunk_us + 2 * b->reply_us)
        return;
    b->shrunk_us = now_us;
    b->window = efs_max(b->window - b->window / 8 - 1, MIN_WINDOW);
}

bool efs_backlog_admit(struct efs_backlog *b, uint64_t now_us)
{
    if (b->burst_ms != now_us / EFS_MS)
        b->burst_count = 0;
    b->burst_ms = now_us / EFS_MS;
    return !b->window || b->burst_count++ < BURST;
}

uint64_t efs_backlog_connect_wait_us(const struct efs_backlog *b, unsigned redials)
{
    if (!b->connect_us)
        return UINT64_MAX;
    /* Slowly: fresh requests compete for the same five places, and would starve an unlucky one. */
    return (CONNECT_SLACK_US + 2 * b->connect_us) << efs_min(redials / 4, 16);
}

uint64_t efs_backlog_reply_wait_us(const struct efs_backlog *b)
{
    return b->window ? REPLY_SLACK_US + 4 * b->reply_us : UINT64_MAX;
}
