/* What the kernel holds: its count of lookups for each id, and the pages that it has been given. */
#ifndef EFS_OVERLAY_KNOWN_H
#define EFS_OVERLAY_KNOWN_H

#include "fs/overlay/state.h"

struct efs_known {
    struct efs_table_entry entry;
    uint64_t lookups;
    bool takes_no_push;
    uint64_t first_pages, *later_pages; /* a bit for each */
};

/* NULL if the kernel does not know the id. */
struct efs_known *efs_known_find(const struct efs_overlay *o, fuse_ino_t id);

/* Counts a lookup. Returns 0 or -ENOMEM. */
int efs_known_add(struct efs_overlay *o, fuse_ino_t id);

/* Takes lookups back, and says whether they were the last. */
bool efs_known_drop(struct efs_overlay *o, fuse_ino_t id, uint64_t lookups);

/* Notes that the kernel may have these bytes of a source file that is `size_bytes` long. */
void efs_known_give(struct efs_known *known, uint64_t size_bytes, uint64_t offset, uint64_t end);

/* Whether the page of the byte at `offset`, which lies in the file, has been given. */
bool efs_known_has(const struct efs_known *known, uint64_t offset);

void efs_known_free_all(struct efs_overlay *o);

#endif
