/* Grows the tree from a source: lists directories and learns sizes and versions when they are
 * asked for, and a little before. Call everything but open and close under the monitor. */
#ifndef EFS_CATALOG_CATALOG_H
#define EFS_CATALOG_CATALOG_H

#include "cache/catalog/node.h"
#include "cache/source/source.h"
#include "cache/util/monitor.h"

struct efs_catalog;

struct efs_catalog_totals {
    uint64_t files, directories, bytes; /* as far as they are known */
};

int efs_catalog_open(struct efs_monitor *monitor, struct efs_source *source,
                     struct efs_catalog **out, struct efs_error *err);

/* After the source is closed. Takes NULL. */
void efs_catalog_close(struct efs_catalog *c);

struct efs_node *efs_catalog_root(struct efs_catalog *c);
struct efs_catalog_totals efs_catalog_totals(const struct efs_catalog *c);

/* Whether a directory is listed, or a file's size and version are known. */
bool efs_catalog_knows(const struct efs_node *node);

/* Asks the source about a node that is not known, and wakes `waiter`, which may be NULL, once it is
 * or that has failed. All who ask about one node share one request. Returns 0 or -ENOMEM. */
int efs_catalog_learn(struct efs_catalog *c, struct efs_node *node, bool urgent,
                      struct efs_waiter *waiter);

/* A reader has come to `node`, so learn about the siblings that it may come to next. `walking` says
 * that it reads the directory's names, rather than passing through on the way to a path. */
void efs_catalog_look_around(struct efs_catalog *c, struct efs_node *node, bool walking);

/* Fixes a file's size and version at the first sight of them. Returns 0, or -ESTALE if they differ
 * from what was fixed before. */
int efs_catalog_pin(struct efs_catalog *c, struct efs_node *file,
                    const struct efs_object_info *info, struct efs_error *err);

#endif
