/* How containers are shown. docs/commands.md explains these. */
#ifndef EFS_UNPACK_OPTIONS_H
#define EFS_UNPACK_OPTIONS_H

#include <stdbool.h>

struct efs_unpack_options {
    bool expand, flat_hdf5;
    const char *labels;  /* or NULL */
    const char *classes; /* with commas between, or NULL */
};

#endif
