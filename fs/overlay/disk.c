/* The overlay's directory. */
#include "fs/overlay/disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/util/clock.h"
#include "cache/util/files.h"

#define FORMAT_PREFIX "epochfs overlay "
#define FORMAT_VERSION 1
/* A daemon whose mount has just gone takes a moment to let go. */
#define LOCK_WAIT_US EFS_SECOND
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

int efs_disk_write(int fd, const void *bytes, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t count =
            pwrite(fd, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (count < 0)
            return -errno;
        done += (size_t)count;
    }
    return 0;
}

int efs_disk_sync_directory(int from, const char *path)
{
    int fd = efs_checked(openat(from, path, DIRECTORY_FLAGS));
    if (fd < 0)
        return fd;
    int rc = efs_checked(fsync(fd));
    close(fd);
    return rc == -EINVAL ? 0 : rc; /* from a filesystem that has no such thing */
}

static int unwritable(const char *path, int rc, struct efs_error *err)
{
    return efs_fail(err, rc, "cannot write the overlay %s: %s; %s", path, strerror(-rc),
                    rc == -ENOSPC || rc == -EDQUOT
                        ? "free some space there, or choose another --overlay"
                        : "give --overlay a directory that you may write");
}

static int foreign(const char *path, struct efs_error *err)
{
    return efs_fail(err, -EEXIST,
                    "%s/" EFS_OVERLAY_PRIVATE " is damaged or was not made by epochfs, which needs "
                    "that name; move it away, or choose another --overlay",
                    path);
}

static int open_folder(int parent, const char *name)
{
    if (mkdirat(parent, name, 0700) < 0 && errno != EEXIST)
        return -errno;
    return efs_checked(openat(parent, name, DIRECTORY_FLAGS | O_NOFOLLOW));
}

/* Calls `visit` for each name, until it returns an error. */
static int each_name(int directory, int (*visit)(int directory, const char *name))
{
    struct dirent **entries;
    int count = efs_checked(scandirat(directory, ".", &entries, NULL, NULL)), rc = 0;
    if (count < 0)
        return count;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (rc == 0 && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            rc = visit(directory, name);
        free(entries[i]);
    }
    free(entries);
    return rc;
}

static int remove_name(int directory, const char *name)
{
    return efs_checked(unlinkat(directory, name, 0));
}

static int expect_beginnings(int directory, const char *name)
{
    (void)directory;
    return strcmp(name, "lock") == 0 || strncmp(name, "format", strlen("format")) == 0 ? 0
                                                                                       : -EEXIST;
}

/* Returns 1 if the format is ours, and 0 if none has been written yet. */
static int check_format(int private, const char *path, struct efs_error *err)
{
    char text[64] = "";
    int fd = efs_checked(openat(private, "format", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (fd == -ENOENT)
        return each_name(private, expect_beginnings) < 0 ? foreign(path, err) : 0;
    if (fd < 0)
        return unwritable(path, fd, err);
    bool known = read(fd, text, sizeof text - 1) > 0 &&
                 strncmp(text, FORMAT_PREFIX, strlen(FORMAT_PREFIX)) == 0;
    close(fd);
    long version = known ? strtol(text + strlen(FORMAT_PREFIX), NULL, 10) : 0;
    if (version > FORMAT_VERSION)
        return efs_fail(err, -EPROTO,
                        "the overlay %s has format %ld, and this epochfs knows only format %d; "
                        "mount it with a newer epochfs",
                        path, version, FORMAT_VERSION);
    return version == FORMAT_VERSION ? 1 : foreign(path, err);
}

static int write_format(const struct efs_disk *disk)
{
    static const char text[] = FORMAT_PREFIX EFS_TEXT_OF(FORMAT_VERSION) "\n";
    int fd = openat(disk->private, "format.new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int rc = efs_disk_write(fd, text, sizeof text - 1, 0);
    if (rc == 0)
        rc = efs_checked(fsync(fd));
    close(fd);
    if (rc == 0)
        rc = efs_checked(renameat(disk->private, "format.new", disk->private, "format"));
    return rc < 0 ? rc : efs_disk_sync_directory(disk->root, ".");
}

static int take_lock(struct efs_disk *disk, const char *path, struct efs_error *err)
{
    disk->lock = efs_checked(openat(disk->private, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (disk->lock < 0)
        return unwritable(path, disk->lock, err);
    uint64_t deadline_us = efs_now_us() + LOCK_WAIT_US;
    while (flock(disk->lock, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return efs_fail(err, -errno,
                            "cannot lock the overlay %s: %m; put it on a filesystem that has locks",
                            path);
        if (efs_now_us() > deadline_us)
            return efs_fail(err, -EBUSY,
                            "the overlay %s is in use by another mount; unmount that, or give each "
                            "mount an --overlay of its own",
                            path);
        usleep(20 * EFS_MS);
    }
    return 0;
}

static int open_root(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int rc = efs_make_directories(copy);
    return rc < 0 ? rc : efs_checked(open(path, DIRECTORY_FLAGS));
}

int efs_disk_open(struct efs_disk *disk, const char *path, struct efs_error *err)
{
    *disk = (struct efs_disk){.root = open_root(path), .private = -1, .lock = -1, .work = -1};
    int rc = disk->root < 0 ? disk->root
                            : efs_checked(faccessat(disk->root, ".", W_OK | X_OK, AT_EACCESS));
    if (rc < 0)
        return unwritable(path, rc, err);
    rc = disk->private = open_folder(disk->root, EFS_OVERLAY_PRIVATE);
    if (rc < 0)
        return rc == -ENOTDIR || rc == -ELOOP ? foreign(path, err) : unwritable(path, rc, err);
    /* Before the lock too, so that nothing is written into a folder that is not ours. */
    if ((rc = check_format(disk->private, path, err)) < 0 ||
        (rc = take_lock(disk, path, err)) < 0 || (rc = check_format(disk->private, path, err)) < 0)
        return rc;
    if ((rc == 0 && (rc = write_format(disk)) < 0) ||
        (rc = disk->work = open_folder(disk->private, "work")) < 0 ||
        (rc = each_name(disk->work, remove_name)) < 0)
        return unwritable(path, rc, err);
    return 0;
}

void efs_disk_close(struct efs_disk *disk)
{
    const int descriptors[] = {disk->work, disk->lock, disk->private, disk->root};
    for (size_t i = 0; i < EFS_COUNT(descriptors); i++) {
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    }
}
