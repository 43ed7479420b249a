/* What index.c, which checks an index, and the builder, which writes one, have to agree on. */
#ifndef EFS_FORMAT_INDEX_LAYOUT_H
#define EFS_FORMAT_INDEX_LAYOUT_H

#include "cache/format/index.h"

/* It begins with a NUL, which makes a zeroed efs_index_text the empty text. */
#define EFS_INDEX_MAGIC "\0efsidx"

#define EFS_INDEX_MAX_NAME 255
#define EFS_INDEX_MAX_PATH 4095
#define EFS_INDEX_MAX_DEPTH 2048
#define EFS_INDEX_MAX_FILE_BYTES ((uint64_t)INT64_MAX)

struct efs_index_array {
    uint32_t at, count;
};

/* The first bytes of an index, whose last byte is a NUL. Numbers are in the machine's byte order,
 * so on a machine of the other order `format` does not match. */
struct efs_index_header {
    char magic[8];
    uint32_t format, length;
    struct efs_index_array entries, extents, views;
    struct efs_index_text payload, notes, label_fault;
};

/* Whether a link's target is relative and climbs at most `levels`. Its ".." must all come first:
 * after a name, which may itself be a link, there is no telling where one leads. */
bool efs_index_link_stays(const char *target, uint64_t levels);

#endif
