/* The FUSE side of file contents: reads, and pushes into the kernel's page cache. */
#ifndef EFS_FS_DATA_H
#define EFS_FS_DATA_H

#include "fs/state.h"

void efs_data_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                   struct fuse_file_info *file);

/* Usable once fs->session is mounted. */
struct efs_page_cache efs_data_page_cache(struct efs_fs *fs);

#endif
