/* What the mounts did while a command ran. */
#include "tools/cli/summary.h"

#include <inttypes.h>

#include "cache/util/text.h"
#include "tools/cli/cli.h"
#include "tools/cli/client.h"
#include "tools/cli/mounts.h"

#define ANSWER_MS 2000

static json_t *stats_of(const char *directory, enum efs_control_op op)
{
    json_t *stats = NULL;
    int rc = efs_client_ask_within(directory, op, ANSWER_MS, &stats);
    if (rc == -ETIMEDOUT)
        efs_cli_say("%s does not answer; resume its daemon, or run `epochfs unmount` on it",
                    directory);
    return stats;
}

void efs_summary_add(json_t *summary, const char *directory)
{
    json_object_set_new_nocheck(summary, directory, stats_of(directory, EFS_CONTROL_PREPARE));
}

static void add_if_ours(void *summary, const char *directory, bool is_epochfs)
{
    if (is_epochfs)
        efs_summary_add(summary, directory);
}

void efs_summary_add_all(json_t *summary)
{
    efs_mounts_each(add_if_ours, summary);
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

void efs_summary_print(json_t *summary)
{
    const char *directory;
    json_t *before;
    bool printed = false;
    json_object_foreach (summary, directory, before) {
        json_t *after = stats_of(directory, EFS_CONTROL_STATS);
        bool same_mount = efs_reply_count(before, "pid") == efs_reply_count(after, "pid");
        printed |=
            after && print_mount(directory, (struct change){same_mount ? before : NULL, after});
        json_decref(after);
    }
    if (json_object_size(summary) == 0)
        efs_cli_say("no dataset was mounted when the command began; use `epochfs mount` first, or "
                    "--mount");
    else if (!printed)
        efs_cli_say("no read reached a mount: the page cache had it all, or none was read");
}
