/* What the mounts did while a command ran. */
#include "tools/cli/summary.h"

#include <inttypes.h>

#include "cache/util/text.h"
#include "tools/cli/cli.h"
#include "tools/cli/client.h"
#include "tools/cli/mounts.h"

static void add_mount(void *snapshot, const char *directory, bool is_epochfs)
{
    json_t *stats;
    if (is_epochfs && efs_client_ask(directory, EFS_CONTROL_STATS, &stats, NULL) == 0)
        json_object_set_new_nocheck(snapshot, directory, stats);
}

json_t *efs_summary_snapshot(void)
{
    json_t *snapshot = json_object();
    efs_mounts_each(add_mount, snapshot);
    return snapshot;
}

struct change {
    const json_t *before, *after;
};

static uint64_t growth(struct change c, const char *name)
{
    return efs_less(efs_reply_count(c.after, name), efs_reply_count(c.before, name));
}

static bool print_mount(const char *directory, struct change c)
{
    uint64_t ready = growth(c, "samples_ready"), samples = ready + growth(c, "samples_late");
    uint64_t requests = growth(c, "requests"), failed = growth(c, "failed_reads");
    if (samples == 0 && requests == 0 && failed == 0)
        return false;
    double stalled =
        efs_reply_number(c.after, "stall_seconds") - efs_reply_number(c.before, "stall_seconds");
    if (samples)
        efs_cli_say("%s: readers stalled %.2f s; %.1f%% of %" PRIu64
                    " samples ready in time (estimate)",
                    directory, stalled, 100 * (double)ready / (double)samples, samples);
    else
        efs_cli_say("%s: readers stalled %.2f s; no samples read", directory, stalled);
    efs_cli_say("%s: fetched %s, about %s of it never read; %" PRIu64 " requests, %" PRIu64
                " retries, %" PRIu64 " failed reads",
                directory, efs_text_bytes(growth(c, "bytes_fetched")).text,
                efs_text_bytes(growth(c, "bytes_fetched_unread")).text, requests,
                growth(c, "retries"), failed);
    if (failed && efs_reply_text(c.after, "last_error"))
        efs_cli_say("%s: the last failure: %s", directory, efs_reply_text(c.after, "last_error"));
    return true;
}

void efs_summary_print(const json_t *before)
{
    json_t *after = efs_summary_snapshot(), *stats;
    const char *directory;
    bool printed = false;
    json_object_foreach (after, directory, stats) {
        struct change change = {json_object_get(before, directory), stats};
        if (efs_reply_count(change.before, "pid") != efs_reply_count(stats, "pid"))
            change.before = NULL; /* the command mounted it */
        printed |= print_mount(directory, change);
    }
    if (json_object_size(after) == 0)
        efs_cli_say("no dataset is mounted, so nothing was fetched ahead; use `epochfs mount` "
                    "first, or --mount");
    else if (!printed)
        efs_cli_say("no read reached a mount: the page cache had it all, or none was read");
    json_decref(after);
}
