/* Decoded chunks that wait on disk for the entry that they are due for. The disk cache keeps what
 * came first, which serves a shuffle badly if it can hold only a few bands; here the same room
 * always holds the rows that come next. Use only under the monitor, unless said otherwise. */
#ifndef EFS_FETCH_HOLDOVER_H
#define EFS_FETCH_HOLDOVER_H

#include "cache/fetch/chunk.h"
#include "cache/store/spill.h"
#include "cache/util/monitor.h"

/* One for each slot of the spill file. */
struct efs_held {
    struct efs_table_entry entry; /* keyed as its chunk; no owner unless the slot is full */
    struct efs_held *next_free;
    struct efs_due due; /* the last of the entries that want it: neighbouring rows share a chunk */
    uint64_t checksum;
};

/* Start from zero, which is one without room. */
struct efs_holdover {
    uint64_t room_bytes; /* what is wanted, until it is claimed; once open, what it has */
    bool is_claimed;     /* someone has set out to open it */
    struct efs_spill *spill;
    struct efs_table table;
    struct efs_held *slots, *first_free;
    uint32_t slot_count, next_reviewed;
};

/* Under no lock, and only by the one who has claimed it. A failure leaves it without room. */
void efs_holdover_open(struct efs_holdover *h, struct efs_monitor *monitor,
                       struct efs_store_usage cache);
void efs_holdover_close(struct efs_holdover *h);

struct efs_held *efs_holdover_find(const struct efs_holdover *h, const struct efs_node *object,
                                   uint64_t index);

/* A slot that is the caller's until it is filled or dropped; NULL if none is free. */
struct efs_held *efs_holdover_take(struct efs_holdover *h);
void efs_holdover_drop(struct efs_holdover *h, struct efs_held *held);

/* The two steps of filling a slot. The first is under no lock. */
void efs_holdover_write(struct efs_holdover *h, struct efs_held *held,
                        const struct efs_chunk *chunk);
void efs_holdover_publish(struct efs_holdover *h, struct efs_held *held, struct efs_chunk *chunk);

/* Under no lock. Fills a LOADING chunk from its slot, if it has one, and frees that if it is due.
 */
bool efs_holdover_read(struct efs_holdover *h, struct efs_monitor *monitor,
                       struct efs_chunk *chunk);

/* Looks at the next few thousand slots, and frees those for which `is_due` says no. */
void efs_holdover_review(struct efs_holdover *h, bool (*is_due)(void *context, struct efs_due due),
                         void *context);

#endif
