/* Checks LMDB's pages before LMDB changes them. The only code that knows their layout.
 *
 * LMDB trusts the offsets in a page. While it reads, a wrong one stays within the map, where the
 * guard catches it. But it changes a page in a copy on the heap, and there a wrong offset would
 * overwrite our memory without any fault. All reads here are by pread(). */
#ifndef EFS_STORE_AUDIT_H
#define EFS_STORE_AUDIT_H

#include "cache/store/record.h"

/* Freed pages: all of them, and how many pieces fit in those that are adjacent. */
struct efs_free_space {
    uint64_t pages, pieces;
};

struct efs_audit_totals {
    unsigned depth;
    uint64_t file_pages;
    uint64_t checked_pages; /* at least as many as the transaction has copied so far */
    /* LMDB reuses a page from the second transaction after the one that freed it. */
    struct efs_free_space ripe, unripe;
};

size_t efs_audit_page_bytes(void);
size_t efs_audit_piece_pages(void);

/* Whether the file begins like a whole environment of ours. No writer may be at work. */
bool efs_audit_file(int fd);

/* Where in the file `value` lies. `neighbour` is a short value of the same read transaction.
 * Reads the map, so call it under the guard. */
uint64_t efs_audit_file_offset(const void *value, const void *neighbour);

/* One thread at a time. */
struct efs_audit;
struct efs_audit *efs_audit_new(void); /* NULL if out of memory */
void efs_audit_free(struct efs_audit *a);

/* Starts on the last commit, and checks its list of free pages. Other writers must be locked out
 * until the transaction ends. */
bool efs_audit_begin(struct efs_audit *a, int fd);

/* Checks the pages that putting, or deleting, the key can change. */
bool efs_audit_key(struct efs_audit *a, const struct efs_record_key *key, bool deleting);

const struct efs_audit_totals *efs_audit_totals(const struct efs_audit *a);

#endif
