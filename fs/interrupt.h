/* Finds out whether a waiting reader has been told to stop.
 *
 * The kernel sends no INTERRUPT for a read that it has started in the background, which is nearly
 * every read, and only one for any other request, whatever the signal. So we look for ourselves. */
#ifndef EFS_FS_INTERRUPT_H
#define EFS_FS_INTERRUPT_H

#include <stdbool.h>
#include <stdint.h>

/* Whether the thread is gone, or has SIGINT, SIGTERM or SIGKILL waiting for it. Other signals do
 * not count: a read that fails under mmap kills its reader with SIGBUS. */
bool efs_interrupt_pending(uint32_t thread_id);

#endif
