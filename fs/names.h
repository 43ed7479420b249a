/* FUSE handlers for names and attributes. None waits for the source. */
#ifndef EFS_FS_NAMES_H
#define EFS_FS_NAMES_H

#include "fs/state.h"

void efs_names_lookup(fuse_req_t request, fuse_ino_t parent, const char *name);
void efs_names_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file);
void efs_names_readlink(fuse_req_t request, fuse_ino_t id);
void efs_names_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *file);
void efs_names_statfs(fuse_req_t request, fuse_ino_t id);

#endif
