/* What the parts of a mount share. Fixed once the first request can arrive. */
#ifndef EFS_FS_STATE_H
#define EFS_FS_STATE_H

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

#include "cache/dataset.h"

struct efs_fs {
    struct fuse_session *session;
    struct efs_dataset *dataset;
    struct efs_node *root;
    uid_t uid;
    gid_t gid;
    time_t mounted_at;
    uint64_t mounted_us;
    enum efs_prefetch prefetch;
    const char *log_path; /* NULL when logging to the terminal */
};

/* Nodes outlive the mount, so the kernel's id for one is its address, and lookups need no count. */
static inline struct efs_node *efs_fs_node(const struct efs_fs *fs, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? fs->root : (struct efs_node *)(uintptr_t)id;
}

static inline fuse_ino_t efs_fs_id(const struct efs_node *node)
{
    return node->parent ? (uintptr_t)node : FUSE_ROOT_ID;
}

/* A caller that answers `request` later, and may be interrupted meanwhile. */
static inline struct efs_caller
efs_fs_caller(fuse_req_t request, void (*answer)(void *, int, const struct iovec *, size_t),
              void *context)
{
    return (struct efs_caller){answer, context, (uint32_t)fuse_req_ctx(request)->pid};
}

#endif
