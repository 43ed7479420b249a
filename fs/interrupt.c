/* Reads a thread's pending signals from /proc. */
#include "fs/interrupt.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))

static uint64_t mask_in(const char *line, const char *field)
{
    size_t length = strlen(field);
    return strncmp(line, field, length) == 0 ? strtoull(line + length, NULL, 16) : 0;
}

bool efs_interrupt_pending(uint32_t thread_id)
{
    if (thread_id == 0) /* in a pid namespace that we cannot see into */
        return false;
    char line[256];
    snprintf(line, sizeof line, "/proc/%u/status", thread_id);
    FILE *status = fopen(line, "re");
    if (!status) /* /proc may only be hiding it */
        return kill((pid_t)thread_id, 0) < 0 && errno == ESRCH;
    uint64_t pending = 0, blocked = 0;
    while (fgets(line, sizeof line, status)) {
        pending |= mask_in(line, "SigPnd:") | mask_in(line, "ShdPnd:");
        blocked |= mask_in(line, "SigBlk:");
    }
    fclose(status);
    return pending & ~blocked & (SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGKILL));
}
