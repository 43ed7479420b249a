/* Goes through a tar's blocks: how far to fetch ahead, and whether its end is a true one. */
#ifndef EFS_FORMAT_TAR_SCAN_H
#define EFS_FORMAT_TAR_SCAN_H

#include "cache/format/tar.h"

#define EFS_TAR_REMEDY "fetch or pack it again"

/* Start from {.reader = r}. */
struct efs_tar_scan {
    struct efs_reader *reader;
    uint64_t at;           /* the next block */
    uint64_t last_header;  /* where the latest one was */
    uint64_t expected_end; /* of what the reader has been told to expect */
    int64_t gain_bytes;    /* what reading through has lately saved over hopping, or cost */
};

/* Call before reading the header at `at`. */
void efs_tar_scan_ahead(struct efs_tar_scan *s);

/* Call with `at` on the first block of zeros, or at the end. Fails if members
 * may be missing. */
int efs_tar_scan_end(struct efs_tar_scan *s, struct efs_builder *b, struct efs_error *err);

bool efs_tar_all_zeros(const void *bytes, size_t length);

#endif
