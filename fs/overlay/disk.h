/* The overlay's directory: claiming it, and the private folder that it holds. */
#ifndef EFS_OVERLAY_DISK_H
#define EFS_OVERLAY_DISK_H

#include "cache/util/error.h"

/* The one name, at the top of the directory, that is not the user's. */
#define EFS_OVERLAY_PRIVATE ".epochfs-overlay"

/* Descriptors, or -1. */
struct efs_disk {
    int root, private, lock;
    int work; /* holds copies until they are whole */
};

/* Makes the directory if it is missing, locks it against other mounts, checks its format and clears
 * away unfinished copies. Close it whatever this returns. */
int efs_disk_open(struct efs_disk *disk, const char *path, struct efs_error *err);
void efs_disk_close(struct efs_disk *disk);

/* The result of a system call, or its negative errno. */
static inline int efs_checked(int result)
{
    return result < 0 ? -errno : result;
}

/* Writes all of it. Returns 0 or a negative errno. */
int efs_disk_write(int fd, const void *bytes, size_t length, uint64_t offset);

/* Makes a directory's names durable. Returns 0 or a negative errno. */
int efs_disk_sync_directory(int from, const char *path);

#endif
