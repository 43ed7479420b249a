/* How far and how hard to read ahead. */
#include "cache/predict/policy.h"

#include "cache/fetch/fetcher.h"
#include "cache/util/clock.h"

/* Assumed until a reader proves faster. */
#define LEAST_PACE 1000.0
#define LEAST_REQUESTS 64
#define LEAST_ENTRIES_AHEAD 1024
#define STEPS_PER_MARKER 256

unsigned efs_policy_requests(double pace, uint64_t latency_us, unsigned limit)
{
    /* Little's law, doubled: a stalled reader shows only the pace that it is being given. */
    double needed = 2 * (pace > LEAST_PACE ? pace : LEAST_PACE) * (double)latency_us / EFS_SECOND;
    return efs_max(efs_min(efs_max((uint64_t)needed, LEAST_REQUESTS), limit), 1);
}

uint64_t efs_policy_bytes_under_way(uint64_t loaded_bytes)
{
    return efs_clamp(2 * loaded_bytes, 8 * EFS_MIB, 128 * EFS_MIB);
}

uint64_t efs_policy_entries_ahead(double pace, uint64_t latency_us)
{
    /* Long enough to ride out a lost packet or a retry. */
    double seconds = 2 + 8 * (double)latency_us / EFS_SECOND;
    return efs_max((uint64_t)(pace * seconds), LEAST_ENTRIES_AHEAD);
}

uint64_t efs_policy_step_bytes(uint64_t share_bytes)
{
    uint64_t chunks = share_bytes / 16 / EFS_CHUNK_BYTES;
    return efs_clamp(chunks * EFS_CHUNK_BYTES, EFS_CHUNK_BYTES, EFS_TRANSFER_MAX_BYTES);
}

bool efs_policy_marker_due(uint64_t steps, uint64_t bytes, uint64_t share_bytes)
{
    return steps >= STEPS_PER_MARKER || bytes >= share_bytes / 16;
}

uint64_t efs_policy_stream_window(uint64_t run_bytes)
{
    return efs_clamp(3 * run_bytes, EFS_MIB, 128 * EFS_MIB);
}
