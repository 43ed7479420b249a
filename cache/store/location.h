/* Where the cache lives, and making that place. */
#ifndef EFS_STORE_LOCATION_H
#define EFS_STORE_LOCATION_H

#include "cache/util/error.h"

/* Settles on `wanted`, or if that is NULL on the default, and on a local disk either way. The
 * caller frees *out. */
int efs_location_choose(const char *wanted, char **out, struct efs_error *err);

/* Opens our private subdirectory of `directory`, making both if `create`. `name` holds the format,
 * and the user is added to it, so other formats and other users' files are never even seen. Returns
 * a descriptor or a negative errno. */
int efs_location_open(const char *directory, const char *name, bool create, struct efs_error *err);

#endif
