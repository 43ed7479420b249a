/* What format.c needs of format_detect.c beyond format.h. */
#ifndef EFS_FORMAT_FORMAT_DETECT_H
#define EFS_FORMAT_FORMAT_DETECT_H

#include "cache/format/format.h"

struct efs_compressor {
    const char *name, *magic;
    size_t magic_bytes;
};

/* The compressor whose output begins so, or NULL. */
const struct efs_compressor *efs_format_compressor(const void *bytes, size_t length);

#endif
