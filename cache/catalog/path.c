/* Follows paths through the tree. */
#include "cache/catalog/path.h"

#include <string.h>

#define MAX_LINKS 40 /* as in the kernel */

struct efs_item efs_path_child(const struct efs_node *directory, const char *name, size_t length)
{
    struct efs_strip *strip = efs_strip_of(directory);
    uint64_t place;
    if (strip && efs_strip_find(strip, name, length, &place))
        return efs_strip_item(strip, place);
    struct efs_node *node = efs_node_child(directory, name, length);
    return node ? efs_item_at(node, 0) : (struct efs_item){0};
}

const char *efs_path_link_target(const struct efs_node *link)
{
    return efs_index_at(link->layout->part->index, link->layout->entry->text);
}

/* Moves *item along the path. */
static int follow(struct efs_item *item, const char *path, size_t length, unsigned *links)
{
    for (size_t at = 0; at < length;) {
        const char *name = path + at, *slash = memchr(name, '/', length - at);
        size_t name_length = slash ? (size_t)(slash - name) : length - at;
        struct efs_node *directory = item->node;
        at += name_length + 1;
        if (!directory->is_directory)
            return -ENOENT;
        if (name_length <= 2 && memcmp(name, "..", name_length) == 0)
            item->node = name_length == 2 ? directory->parent : directory;
        else if (directory->children)
            *item = efs_path_child(directory, name, name_length);
        else
            return -EAGAIN;
        if (!item->node)
            return -ENOENT;
        if (item->node->role == EFS_ROLE_LINK) {
            const char *target = efs_path_link_target(item->node);
            *item = efs_item_at(directory, 0);
            int rc = ++*links > MAX_LINKS ? -ENOENT : follow(item, target, strlen(target), links);
            if (rc < 0)
                return rc;
        }
    }
    return 0;
}

int efs_path_follow(struct efs_node *from, const char *path, size_t length, struct efs_item *out)
{
    unsigned links = 0;
    *out = efs_item_at(from, 0);
    int rc = follow(out, path, length, &links);
    /* A plain file's first bytes tell its size, but a twin has none until it is made. */
    return rc == 0 && out->node->layout && out->size_bytes == EFS_SIZE_UNKNOWN ? -EAGAIN : rc;
}
