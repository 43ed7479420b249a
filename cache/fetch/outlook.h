/* What the decoder asks of the plans when it cannot keep all that it decodes. */
#ifndef EFS_FETCH_OUTLOOK_H
#define EFS_FETCH_OUTLOOK_H

#include "cache/fetch/chunk.h"

/* Returns false once there is no room for more. */
typedef bool efs_outlook_keep(void *context, struct efs_range range, struct efs_due due);

struct efs_outlook {
    /* Under the monitor. Calls `keep` for those bytes in a span of a view that are worth their
     * memory until they are read, the soonest first. Returns false if no plan has any say. */
    bool (*foresee)(struct efs_outlook *o, const struct efs_node *view, struct efs_range span,
                    efs_outlook_keep *keep, void *context);
};

#endif
