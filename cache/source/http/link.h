/* Tells which links of an index page lead to the directory's own children. Pure. */
#ifndef EFS_SOURCE_HTTP_LINK_H
#define EFS_SOURCE_HTTP_LINK_H

#include "cache/util/buffer.h"

/* Whether `href`, on the page at `page_url`, names a direct child of that directory. If so, `name`
 * is replaced by the child's decoded name. Check name->error either way. */
bool efs_link_to_child(const char *page_url, const char *href, struct efs_buffer *name,
                       bool *is_directory);

#endif
