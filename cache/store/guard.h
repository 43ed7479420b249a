/* Turns the faults of a damaged or truncated memory map into an error code. */
#ifndef EFS_STORE_GUARD_H
#define EFS_STORE_GUARD_H

#include <limits.h>

#define EFS_GUARD_TRIPPED INT_MIN

/* Takes over SIGBUS and SIGSEGV. Faults outside efs_guard() go to whatever had them before. */
void efs_guard_install(void);

/* Returns what `body` returns, or EFS_GUARD_TRIPPED if it faulted. Nothing is unwound then, so the
 * body takes no lock and records what it allocates where its caller can free it. */
int efs_guard(int (*body)(void *argument), void *argument);

/* Leaves the guarded body as a fault would. Returns if this thread is in none. */
void efs_guard_trip(void);

#endif
