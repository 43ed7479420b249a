/* Plans that run on ahead of a track. */
#include "cache/guess/scan.h"

#include "cache/catalog/walk.h"
#include "cache/guess/kin.h"
#include "cache/predict/policy.h"
#include "cache/predict/step.h"

enum {
    MAX_PASSED_OVER = 4096,
    READS_OF_A_GLANCE = 5, /* they earn nothing */
    /* The directory after the one that is being read may be another split, or another dataset. */
    ENTRIES_PAST_THE_BORDER = 16,
    /* Workers that are behind the one that was noticed come upon the same stretch of history. */
    PLACES_OF_STRAGGLERS = 1024,
    MAX_FAILURES = 16,
};

#define NO_BORDER UINT64_MAX
#define ABANDONED_US (10 * EFS_SECOND)

static bool is_idle(const struct efs_scheduler *s, const struct efs_plan *plan, uint64_t for_us)
{
    return s->tick_us > plan->active_us + for_us && !plan->stirred;
}

/* The plan's position lags a second or two behind a step that was passed unseen. */
static uint64_t reader_entry(const struct efs_plan *plan)
{
    return efs_max(plan->frontier, efs_steps_position(plan));
}

static bool covers(const struct efs_scans *all, const struct efs_scan *scan,
                   const struct efs_track *track)
{
    if (!scan->plan || scan->order != EFS_TRACK_HISTORY || track->order != EFS_TRACK_HISTORY ||
        efs_plan_finished(scan->plan) || is_idle(all->scheduler, scan->plan, EFS_PLAN_IDLE_US))
        return false;
    uint64_t reader_at = scan->first_place + reader_entry(scan->plan);
    return track->place + PLACES_OF_STRAGGLERS >= reader_at && track->place < scan->place;
}

/* NULL if the track is followed already, or too many others are. */
static struct efs_scan *slot_for(struct efs_scans *all, const struct efs_track *track)
{
    struct efs_scan *best = NULL;
    for (size_t i = 0; i < EFS_COUNT(all->slots); i++) {
        struct efs_scan *scan = &all->slots[i];
        if (covers(all, scan, track))
            return NULL;
        if (!scan->plan || (!best && is_idle(all->scheduler, scan->plan, EFS_PLAN_IDLE_US)))
            best = scan;
    }
    if (best && best->plan)
        efs_steps_end_plan(best->plan);
    return best;
}

void efs_scans_begin(struct efs_scans *all, const struct efs_track *track, uint64_t now_us)
{
    struct efs_scan *scan = slot_for(all, track);
    if (!scan)
        return;
    *scan = (struct efs_scan){.order = track->order,
                              .reads_before = efs_less(track->reads, READS_OF_A_GLANCE),
                              .first_place = track->place,
                              .place = track->place,
                              .kind = efs_kind_of(track->furthest),
                              .cursor = track->furthest,
                              .top = efs_walk_holder(track->first->parent, track->furthest),
                              .border = NO_BORDER};
    efs_plan_new_guess(&all->scheduler->ahead, EFS_PLAN_DECLARED, &scan->plan, now_us);
}

/* Whether the plan may go on to `node`. */
static bool may_enter(struct efs_scan *scan, const struct efs_node *node)
{
    const struct efs_plan *plan = scan->plan;
    if (scan->border != NO_BORDER && reader_entry(plan) > scan->border) {
        scan->top = efs_walk_holder(scan->top, scan->cursor);
        scan->border = NO_BORDER;
    }
    if (scan->border == NO_BORDER && !efs_walk_branch(scan->top, node))
        scan->border = plan->status.appended;
    return efs_less(plan->status.appended, scan->border) < ENTRIES_PAST_THE_BORDER;
}

/* NULL if there is none just now. Seals the plan if there will be none. */
static struct efs_node *next_in_listing(struct efs_scan *scan)
{
    struct efs_catalog *catalog = scan->plan->ahead->fetcher->catalog;
    while (efs_kin_can_pass(catalog, scan->cursor)) {
        struct efs_node *node = efs_walk_next(NULL, scan->cursor);
        if (!node || ++scan->passed_over > MAX_PASSED_OVER) {
            scan->plan->sealed = true;
            break;
        }
        if (!may_enter(scan, node)) {
            scan->passed_over--;
            break;
        }
        scan->cursor = node;
        if (efs_kin_is_sample(node) && efs_kind_of(node) == scan->kind) {
            scan->passed_over = 0;
            return node;
        }
    }
    return NULL;
}

static struct efs_node *next_in_history(const struct efs_scans *all, struct efs_scan *scan)
{
    struct efs_node *file = efs_history_at(all->history, ++scan->place);
    scan->plan->sealed = !file;
    return file;
}

static void extend(const struct efs_scans *all, struct efs_scan *scan)
{
    const struct efs_scheduler *s = all->scheduler;
    struct efs_plan *plan = scan->plan;
    uint64_t position = reader_entry(plan), lead = plan->status.appended - position;
    uint64_t wanted =
        efs_policy_scan_entries(plan->pace, s->latency_us, scan->reads_before + plan->entries_read);
    if (plan->sealed || lead > wanted - wanted / 8)
        return;
    while (plan->status.appended - position < wanted &&
           s->ahead.queued_entries < s->max_queued_entries / 2) {
        struct efs_node *file =
            scan->order == EFS_TRACK_LISTING ? next_in_listing(scan) : next_in_history(all, scan);
        if (!file)
            return;
        struct efs_plan_entry entries[2];
        size_t count =
            efs_habit_entries(efs_habits_of(all->habits, efs_kind_of(file)), file, entries);
        if (efs_plan_append(plan, entries, count) < 0)
            return;
    }
}

void efs_scans_advance(struct efs_scans *all)
{
    for (size_t i = 0; i < EFS_COUNT(all->slots); i++) {
        struct efs_scan *scan = &all->slots[i];
        if (!scan->plan)
            continue;
        if (is_idle(all->scheduler, scan->plan, ABANDONED_US) ||
            scan->plan->status.failed > MAX_FAILURES)
            efs_steps_end_plan(scan->plan);
        else
            extend(all, scan);
    }
}
