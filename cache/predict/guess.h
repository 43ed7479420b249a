/* Guesses at what no plan covers: files that are being read in order. Use only under the monitor.
 */
#ifndef EFS_PREDICT_GUESS_H
#define EFS_PREDICT_GUESS_H

#include "cache/predict/scheduler.h"

/* Call for a read that no plan foresaw, after its own chunks have been asked for. */
void efs_guess_from_read(struct efs_scheduler *s, struct efs_node *file, uint64_t offset,
                         uint64_t length, uint64_t now_us);

#endif
