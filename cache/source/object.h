/* What a source knows about one object. */
#ifndef EFS_SOURCE_OBJECT_H
#define EFS_SOURCE_OBJECT_H

#include <stdint.h>

#define EFS_SIZE_UNKNOWN UINT64_MAX
#define EFS_VERSION_UNKNOWN 0

struct efs_object_info {
    uint64_t size_bytes; /* exact and below 2^63, or EFS_SIZE_UNKNOWN; never a rounded figure */
    /* A hash of the size and the strong ETag, else of the size and the modification time (locally:
     * inode, size, mtime, ctime). An object with neither gets a value that no other mount will
     * give it. A listing gives a version only where a read of the same bytes gives the same one. */
    uint64_t version;
    int64_t mtime_s; /* for display; 0 if unknown */
};

#endif
