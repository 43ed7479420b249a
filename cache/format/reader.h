/* How a format gets at a container's bytes. Each call may wait for the network, so formats run on
 * threads of their own. One thread at a time uses a reader. */
#ifndef EFS_FORMAT_READER_H
#define EFS_FORMAT_READER_H

#include "cache/util/error.h"

#define EFS_CONTAINER_OBJECT 0

struct efs_reader {
    uint64_t size_bytes; /* of the container */

    /* All of the range, or an error, which a format passes on as it is: it says nothing about the
     * container, so it must never end up in an index. The exception is -ERANGE, for a range that
     * reaches past the end. A miss costs a round trip and fetches whole blocks of 16 KiB. */
    int (*read)(struct efs_reader *r, unsigned object, uint64_t offset, size_t length, void *into,
                struct efs_error *err);

    /* Starts fetching a range that will be read soon, cut to the object. Ranges are taken in the
     * order given and as memory allows; any number may be given. Never waits. */
    void (*expect)(struct efs_reader *r, unsigned object, uint64_t offset, uint64_t length);

    /* Another object of the source, by its path from the container's directory. Returns -EXDEV if
     * that leads outside the source, -ENOENT if there is none, or an error as `read` does. */
    int (*open)(struct efs_reader *r, const char *path, unsigned *object, uint64_t *size_bytes,
                struct efs_error *err);

    /* How far a long job is, in any unit. Cheap. Returns -ECANCELED once it should stop. */
    int (*progress)(struct efs_reader *r, uint64_t done, uint64_t total);
};

#endif
