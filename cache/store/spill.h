/* A file of equal slots for bytes that are wanted once, and soon. It takes its room from
 * --cache-size as another source would, and goes when it is closed. Any thread; every call may wait
 * for the disk. */
#ifndef EFS_STORE_SPILL_H
#define EFS_STORE_SPILL_H

#include "cache/store/store.h"

struct efs_spill;

/* Lowers *slots to what there is room for. NULL if that is none, or on any failure. */
struct efs_spill *efs_spill_open(struct efs_store_usage cache, size_t slot_bytes, uint32_t *slots);

/* Takes NULL. */
void efs_spill_close(struct efs_spill *s);

/* Returns what a read must be given. A write that fails makes that read fail. */
uint64_t efs_spill_write(struct efs_spill *s, uint32_t slot, const void *bytes, size_t length);

/* False unless these are the bytes that were written. */
bool efs_spill_read(struct efs_spill *s, uint32_t slot, uint64_t checksum, void *into,
                    size_t length);

#endif
