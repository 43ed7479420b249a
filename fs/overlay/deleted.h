/* The paths at which the source is hidden, and the file that lists them.
 *
 * The list only grows. A path in it hides what the source has there and below, and never anything
 * of the overlay's. So adding a path that the overlay covers changes nothing visible, and the
 * unlink or rename that follows is the one step that does. The caller keeps threads apart. */
#ifndef EFS_OVERLAY_DELETED_H
#define EFS_OVERLAY_DELETED_H

#include "cache/util/table.h"

/* Stands for a path. That of the root is zero. */
struct efs_path_key {
    uint64_t high, low;
};

struct efs_deleted {
    int fd;
    uint64_t length; /* of the whole lines */
    struct efs_table keys;
};

struct efs_path_key efs_deleted_key(struct efs_path_key directory, const char *name, size_t length);

/* These return 0 or a negative errno. Start from {.fd = -1}, and close whatever opening returns. */
int efs_deleted_open(struct efs_deleted *d, int private_folder);
int efs_deleted_add(struct efs_deleted *d, const char *path);
void efs_deleted_close(struct efs_deleted *d);

bool efs_deleted_has(const struct efs_deleted *d, struct efs_path_key directory, const char *name);

#endif
