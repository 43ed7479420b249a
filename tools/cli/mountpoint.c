/* Makes a mount point ready. */
#include "tools/cli/mountpoint.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tools/cli/mounts.h"

static int clear_dead_mount(const char *directory, struct efs_error *err)
{
    struct efs_mount_place place = efs_mounts_holding(directory);
    if (!place.is_epochfs || strcmp(place.directory, directory) != 0)
        return 0;
    struct statvfs totals;
    if (statvfs(directory, &totals) < 0 && (errno == ENOTCONN || errno == ECONNABORTED))
        return efs_mounts_remove(directory, true, err);
    return efs_fail(err, -EBUSY,
                    "%s is busy: a dataset is already mounted there; run `epochfs unmount` on it, "
                    "or choose another directory",
                    directory);
}

static int check_empty(const char *directory, struct efs_error *err)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return efs_fail(err, -errno, "cannot mount on %s: %m; choose an empty directory",
                        directory);
    const struct dirent *entry;
    while ((entry = readdir(listing)) &&
           (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)) {
    }
    int rc = !entry ? 0
                    : efs_fail(err, -ENOTEMPTY,
                               "%s is not empty, and a mount would hide %s and whatever else it "
                               "holds; choose an empty or new directory",
                               directory, entry->d_name);
    closedir(listing);
    return rc;
}

/* The daemon would wait for itself if one of its own files lay in its mount. */
static int make_absolute(const char **path, char absolute[PATH_MAX], const char *option,
                         const char *mountpoint, struct efs_error *err)
{
    if (!*path)
        return 0;
    char here[PATH_MAX] = "";
    bool relative = (*path)[0] != '/';
    if (relative && !getcwd(here, sizeof here))
        return efs_fail(err, -errno, "cannot find the current directory: %m; give %s in full",
                        option);
    if (snprintf(absolute, PATH_MAX, "%s%s%s", here, relative ? "/" : "", *path) >= PATH_MAX)
        return efs_fail(err, -ENAMETOOLONG, "%s is too long; choose a shorter path", option);
    *path = absolute;

    /* Judge by the longest part of the path that exists so far. */
    char existing[PATH_MAX];
    memcpy(existing, absolute, PATH_MAX);
    bool resolved;
    for (char *slash; !(resolved = realpath(existing, here)) && (slash = strrchr(existing, '/'));)
        *slash = '\0';
    if (resolved && efs_path_below(mountpoint, here))
        return efs_fail(err, -ELOOP, "%s lies inside the mount point; put it elsewhere", option);
    return 0;
}

static int check_outside_source(const char *location, const char *mountpoint, struct efs_error *err)
{
    char source[PATH_MAX];
    if (!strstr(location, "://") && realpath(location, source) &&
        efs_path_below(source, mountpoint))
        return efs_fail(err, -ELOOP,
                        "the mount point %s lies inside the source, which would then hold itself; "
                        "mount outside it",
                        mountpoint);
    return 0;
}

static int prepare_directory(struct efs_mountpoint *point, const struct efs_mount_config *config,
                             struct efs_error *err)
{
    const char *given = config->mountpoint;
    int rc = efs_mounts_resolve(given, point->directory, err);
    if (rc == -ENOENT) {
        if (mkdir(given, 0777) < 0)
            return efs_fail(err, -errno,
                            "cannot create the mount point %s: %m; make the directory first",
                            given);
        point->created = true;
        rc = efs_mounts_resolve(given, point->directory, err);
    }
    if (rc < 0 || (rc = clear_dead_mount(point->directory, err)) < 0 ||
        (rc = check_outside_source(config->dataset.location, point->directory, err)) < 0)
        return rc;
    return check_empty(point->directory, err);
}

int efs_mountpoint_prepare(struct efs_mountpoint *point, struct efs_mount_config *config,
                           struct efs_error *err)
{
    *point = (struct efs_mountpoint){0};
    int rc = 0;
    if (efs_mount_is_descriptor(config->mountpoint))
        snprintf(point->directory, sizeof point->directory, "%s", config->mountpoint);
    else
        rc = prepare_directory(point, config, err);
    config->mountpoint = point->directory;
    if (rc == 0)
        rc = make_absolute(&config->dataset.cache_dir, point->cache_dir, "--cache-dir",
                           point->directory, err);
    if (rc == 0)
        rc = make_absolute(&config->log_path, point->log_path, "--log", point->directory, err);
    if (rc < 0)
        efs_mountpoint_undo(point);
    return rc;
}

void efs_mountpoint_undo(const struct efs_mountpoint *point)
{
    if (point->created)
        rmdir(point->directory);
}
