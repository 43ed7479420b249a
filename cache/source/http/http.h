/* A directory with index pages, or one file, on an HTTP server. */
#ifndef EFS_SOURCE_HTTP_HTTP_H
#define EFS_SOURCE_HTTP_HTTP_H

#include "cache/source/source.h"

/* As efs_source_open(), for an http:// or https:// location. */
int efs_http_open(const struct efs_source_config *config, struct efs_source **out,
                  struct efs_error *err);

#endif
