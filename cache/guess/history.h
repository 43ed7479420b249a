/* The order in which files were last read with no plan. Use only under the monitor. */
#ifndef EFS_GUESS_HISTORY_H
#define EFS_GUESS_HISTORY_H

#include "cache/catalog/node.h"

/* Start from zero, with a capacity. Places count from 1, and the oldest are forgotten. */
struct efs_history {
    uint32_t capacity, last;
    uint32_t distinct; /* how many files have a place */
    struct efs_node **files;
};

void efs_history_free(struct efs_history *h);
void efs_history_add(struct efs_history *h, struct efs_node *file);

/* NULL for a place that is forgotten or yet to come. */
struct efs_node *efs_history_at(const struct efs_history *h, uint32_t place);

/* The file's latest place, or 0. */
uint32_t efs_history_place(const struct efs_history *h, const struct efs_node *file);

#endif
