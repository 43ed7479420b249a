/* Keeps every plan ahead of its reader. Use only under the monitor. */
#ifndef EFS_PREDICT_REFILL_H
#define EFS_PREDICT_REFILL_H

#include "cache/predict/scheduler.h"

/* Starts whatever there is room for. Part of the monitor's settling. */
void efs_refill_plans(struct efs_scheduler *s);

#endif
