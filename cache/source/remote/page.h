/* Collects the body of a reply that lists a directory. Network thread only. */
#ifndef EFS_SOURCE_REMOTE_PAGE_H
#define EFS_SOURCE_REMOTE_PAGE_H

#include "cache/source/net/client.h"

/* Start from zero, with text.limit set. */
struct efs_page {
    struct efs_buffer text;
    size_t credited_bytes; /* the length at which the page last counted as progress */
};

/* For a call's `head` and `body`. Only a good stretch beyond what any earlier attempt brought
 * counts as progress, so a server that drips or repeats itself runs into the timeout. */
enum efs_step efs_page_begin(struct efs_page *page, struct efs_call *call,
                             const struct efs_reply *reply);
enum efs_step efs_page_add(struct efs_page *page, struct efs_call *call, const char *bytes,
                           size_t length);

#endif
