/* Plans that read rows out of large bands, when the cache cannot keep every band.
 *
 * Decoding a band for one row would repeat the work a hundred times an epoch. So such a plan is
 * *thrifty*: it asks its maker for many more entries, keeps its own lead short, and gives the rest
 * of the memory to those rows of each decoded band that are due soonest. Use only under the
 * monitor. */
#ifndef EFS_PREDICT_THRIFT_H
#define EFS_PREDICT_THRIFT_H

#include "cache/predict/plan.h"

/* Judges by the latest entries whether the plan is thrifty. */
void efs_thrift_assess(struct efs_plan *plan);

/* How far ahead the plan's steps may be, and for how many entries beyond them rows are kept. */
uint64_t efs_thrift_lead_bytes(const struct efs_plan *plan);
uint64_t efs_thrift_horizon(const struct efs_plan *plan);

/* The `foresee` of an efs_ahead's outlook. */
bool efs_thrift_foresee(struct efs_outlook *outlook, const struct efs_node *view,
                        struct efs_range span, efs_outlook_keep *keep, void *context);

/* Lets go of what was kept for entries that have been passed. */
void efs_thrift_expire(struct efs_ahead *ahead);

#endif
