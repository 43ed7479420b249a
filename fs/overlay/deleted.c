/* The list of deleted paths: one a line, with "\n" for a newline and "\\" for a backslash. */
#include "fs/overlay/deleted.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "fs/overlay/disk.h"
#include "fs/overlay/drain.h"

/* Kept free behind the list, since deleting is how one makes room on a full disk. */
#define RESERVE_BYTES (64 * EFS_KIB)

struct efs_path_key efs_deleted_key(struct efs_path_key directory, const char *name, size_t length)
{
    XXH128_hash_t both[] = {{directory.low, directory.high}, XXH3_128bits(name, length)};
    XXH128_hash_t hash = XXH3_128bits(both, sizeof both);
    return (struct efs_path_key){hash.high64, hash.low64};
}

bool efs_deleted_has(const struct efs_deleted *d, struct efs_path_key directory, const char *name)
{
    if (d->keys.count == 0)
        return false;
    struct efs_path_key key = efs_deleted_key(directory, name, strlen(name));
    return efs_table_find(&d->keys, (void *)(uintptr_t)key.high, key.low);
}

static void remember(struct efs_deleted *d, struct efs_table_entry *entry, const char *path)
{
    struct efs_path_key key = {0};
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        key = efs_deleted_key(key, path, length);
    }
    efs_table_add(&d->keys, entry, (void *)(uintptr_t)key.high, key.low);
}

static void unescape(char *line)
{
    char *out = line;
    for (const char *in = line; *in && *in != '\n'; in++) {
        bool escaped = in[0] == '\\' && (in[1] == 'n' || in[1] == '\\');
        in += escaped;
        *out++ = escaped && *in == 'n' ? '\n' : *in;
    }
    *out = '\0';
}

/* What follows the last newline is a deletion that never took place, and is written over. */
static int load(struct efs_deleted *d, FILE *list)
{
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length;
    while ((length = getline(&line, &capacity, list)) > 0 && line[length - 1] == '\n') {
        struct efs_table_entry *entry = malloc(sizeof *entry);
        if (!entry)
            break;
        unescape(line);
        remember(d, entry, line);
        d->length += (uint64_t)length;
    }
    int rc = feof(list) ? 0 : -errno;
    free(line);
    return rc;
}

static void reserve(const struct efs_deleted *d)
{
    fallocate(d->fd, FALLOC_FL_KEEP_SIZE, (off_t)d->length, RESERVE_BYTES);
}

int efs_deleted_open(struct efs_deleted *d, int private_folder)
{
    if (efs_table_init(&d->keys) < 0)
        return -ENOMEM;
    d->fd = openat(private_folder, "deleted", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int copy = d->fd < 0 ? -1 : fcntl(d->fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return -errno;
    FILE *list = fdopen(copy, "r");
    if (!list) {
        close(copy);
        return -ENOMEM;
    }
    int rc = load(d, list);
    fclose(list);
    reserve(d);
    return rc < 0 ? rc : efs_disk_sync_directory(private_folder, ".");
}

int efs_deleted_add(struct efs_deleted *d, const char *path)
{
    char line[2 * PATH_MAX];
    size_t length = 0;
    for (const char *c = path; *c; c++) {
        if (*c == '\n' || *c == '\\')
            line[length++] = '\\';
        line[length++] = *c == '\n' ? 'n' : *c;
    }
    line[length++] = '\n';
    struct efs_table_entry *entry = malloc(sizeof *entry);
    int rc = entry ? efs_disk_write(d->fd, line, length, d->length) : -ENOMEM;
    if (rc < 0) {
        free(entry);
        return rc;
    }
    remember(d, entry, path);
    d->length += length;
    reserve(d);
    return 0;
}

static void free_key(struct efs_table_entry *entry)
{
    free(entry);
}

void efs_deleted_close(struct efs_deleted *d)
{
    efs_drain_table(&d->keys, free_key);
    if (d->fd >= 0)
        close(d->fd);
}
