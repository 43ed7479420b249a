/* Keeps every plan ahead of its reader. */
#include "cache/predict/scheduler.h"

#include "cache/predict/policy.h"
#include "cache/predict/progress.h"
#include "cache/predict/step.h"
#include "cache/util/clock.h"

enum {
    MAX_PLANS = 256,
    MAX_STREAMS = 32,
    ASSURED_ENTRIES = 2048, /* any plan may queue so many, whatever the others hold */
    ACTIVE_WEIGHT = 8,      /* of a plan whose reader moves, against 1 for an idle one */
};

#define IDLE_US (2 * EFS_SECOND)
/* A file up to this size is expected to be read whole once its beginning is. */
#define WHOLE_FILE_BYTES EFS_MIB

static const uint64_t lease_us[] = {
    [EFS_PLAN_DECLARED] = 3600 * EFS_SECOND,
    [EFS_PLAN_FOLLOWED] = 300 * EFS_SECOND,
    [EFS_PLAN_FILL] = 300 * EFS_SECOND,
    [EFS_PLAN_STREAM] = 60 * EFS_SECOND,
};

static struct efs_plan *plan_of(const struct efs_link *link)
{
    return efs_container(link, struct efs_plan, link);
}

static void end_plan(struct efs_plan *plan)
{
    efs_list_each_safe (link, &plan->steps)
        efs_step_retire(efs_step_of(link), false);
    efs_plan_free(plan);
}

int efs_scheduler_init(struct efs_scheduler *s, struct efs_error *err)
{
    efs_list_init(&s->ahead.plans);
    s->tick_us = efs_now_us();
    /* So that a client left over from an earlier mount cannot hit on a plan of this one. */
    s->last_id = s->tick_us;
    if (efs_table_init(&s->ahead.steps) < 0)
        return efs_fail_memory(err);
    return s->ahead.page_cache.push ? efs_pool_open("efs-push", 1, &s->ahead.pusher, err) : 0;
}

void efs_scheduler_stop(struct efs_scheduler *s)
{
    struct efs_monitor *monitor = s->ahead.fetcher->monitor;
    efs_monitor_enter(monitor);
    s->stopping = true;
    efs_list_each_safe (link, &s->ahead.plans)
        end_plan(plan_of(link));
    struct efs_pool *pusher = s->ahead.pusher;
    s->ahead.pusher = NULL;
    efs_monitor_leave(monitor);
    efs_pool_close(pusher);
}

void efs_scheduler_free(struct efs_scheduler *s)
{
    efs_table_free(&s->ahead.steps);
}

unsigned efs_scheduler_plan_count(const struct efs_scheduler *s)
{
    unsigned count = 0;
    efs_list_each (link, &s->ahead.plans)
        count += plan_of(link)->status.id != 0 && !efs_plan_finished(plan_of(link));
    return count;
}

static uint64_t less(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static uint64_t room_for_entries(const struct efs_scheduler *s, const struct efs_plan *plan)
{
    uint64_t queued = efs_plan_queued(plan);
    uint64_t shared = efs_min(less(s->max_queued_entries / 2, queued),
                              less(s->max_queued_entries, s->ahead.queued_entries));
    return efs_max(shared, less(ASSURED_ENTRIES, queued));
}

static struct efs_plan_status describe(const struct efs_scheduler *s, const struct efs_plan *plan)
{
    struct efs_plan_status status = plan->status;
    status.position = efs_steps_position(plan);
    status.room = room_for_entries(s, plan);
    uint64_t ahead = efs_policy_entries_ahead(plan->pace, s->latency_us, plan->entries_read);
    status.wanted = efs_min(less(ahead, status.appended - status.position), status.room);
    return status;
}

int efs_scheduler_open_plan(struct efs_scheduler *s, enum efs_plan_kind kind, uint32_t owner,
                            struct efs_plan_status *status, struct efs_error *err)
{
    if (s->stopping)
        return efs_fail(err, -ESHUTDOWN, "the mount is ending; mount it again");
    if (kind == EFS_PLAN_FILL && !s->ahead.fetcher->store)
        return efs_fail(err, -EOPNOTSUPP,
                        "this mount has no disk cache to fill; mount without --cache-size 0");
    if (kind != EFS_PLAN_FILL && !(s->mode & EFS_PREFETCH_PLAN))
        return efs_fail(err, -EOPNOTSUPP,
                        "this mount ignores plans; mount with --prefetch auto or --prefetch plan");
    if (efs_scheduler_plan_count(s) >= MAX_PLANS)
        return efs_fail(err, -EMFILE, "this mount already follows %d plans; wait for one to end",
                        MAX_PLANS);
    struct efs_plan *plan = efs_plan_new(&s->ahead, kind, ++s->last_id, efs_now_us());
    if (!plan)
        return efs_fail_memory(err);
    plan->owner = owner;
    *status = describe(s, plan);
    return 0;
}

static struct efs_plan *find_plan(const struct efs_scheduler *s, uint64_t id, uint32_t owner)
{
    efs_list_each (link, &s->ahead.plans) {
        struct efs_plan *plan = plan_of(link);
        if (id != 0 && plan->status.id == id && (owner == plan->owner || owner == EFS_ANY_OWNER))
            return plan;
    }
    return NULL;
}

int efs_scheduler_update_plan(struct efs_scheduler *s, uint64_t id, uint32_t owner,
                              const struct efs_plan_update *update, struct efs_plan_status *status,
                              struct efs_error *err)
{
    struct efs_plan *plan = find_plan(s, id, owner);
    if (!plan)
        return efs_fail(err, -ENOENT, "the plan has ended or its lease has run out; send it again");
    plan->renewed_us = efs_now_us();
    efs_progress_report(plan, update->read_before);
    if (update->count > 0 && plan->sealed)
        return efs_fail(err, -EINVAL, "the plan is sealed; open another for more entries");
    if (update->count > room_for_entries(s, plan))
        return efs_fail(err, -ENOSPC, "the plan is full; send more once some has been read");
    if (efs_plan_append(plan, update->entries, update->count) < 0)
        return efs_fail_memory(err);
    plan->sealed |= update->seal;
    *status = describe(s, plan);
    if (update->close)
        end_plan(plan);
    return 0;
}

/* A plan of the scheduler's own, for the rest of one file. Such plans have the id 0. */
static struct efs_plan *guess(struct efs_scheduler *s, enum efs_plan_kind kind,
                              struct efs_node *file, uint64_t offset, uint64_t now_us)
{
    struct efs_plan *idlest = NULL;
    unsigned count = 0;
    efs_list_each_safe (link, &s->ahead.plans) {
        struct efs_plan *plan = plan_of(link);
        if (plan->status.id != 0)
            continue;
        if (efs_plan_finished(plan)) {
            efs_plan_free(plan);
            continue;
        }
        count++;
        if (!idlest || plan->active_us < idlest->active_us)
            idlest = plan;
    }
    if (idlest && count >= MAX_STREAMS) {
        /* Taking turns at too few streams would throw away what each had fetched. */
        if (now_us < idlest->active_us + IDLE_US)
            return NULL;
        end_plan(idlest);
    }
    struct efs_plan *plan = efs_plan_new(&s->ahead, kind, 0, now_us);
    if (!plan)
        return NULL;
    plan->sealed = true;
    struct efs_plan_entry rest = {.file = file, .offset = offset, .end = UINT64_MAX};
    return efs_plan_append(plan, &rest, 1) == 0 ? plan : NULL;
}

/* Where the origin ignores ranges, every jump costs the file up to there. Pay that once. */
static bool worth_filling(const struct efs_scheduler *s, const struct efs_node *file)
{
    struct efs_fetcher *f = s->ahead.fetcher;
    if (!f->source->lacks_ranges || !f->store || file->filled)
        return false;
    struct efs_store_usage usage = efs_store_usage(f->store);
    return file->size_bytes <= less(usage.limit_bytes, usage.used_bytes);
}

void efs_scheduler_saw_read(struct efs_scheduler *s, struct efs_node *file, uint64_t offset,
                            uint64_t length, uint64_t now_us)
{
    if (efs_progress_read(&s->ahead, file, offset, length, now_us))
        return;
    if (!(s->mode & EFS_PREFETCH_SEQUENTIAL) || file->size_bytes <= EFS_CHUNK_BYTES)
        return;
    uint64_t run_bytes = efs_trails_note(&s->trails, file, offset, length);
    uint64_t next_chunk_at = ((offset + length - 1) / EFS_CHUNK_BYTES + 1) * EFS_CHUNK_BYTES;
    bool in_order = (offset == 0 && file->size_bytes <= WHOLE_FILE_BYTES) ||
                    (run_bytes >= EFS_CHUNK_BYTES && run_bytes > length);
    if (in_order && next_chunk_at < file->size_bytes &&
        !efs_progress_expects(&s->ahead, file, next_chunk_at)) {
        /* The stream begins where the reader is, so that it covers the very next read. */
        struct efs_plan *plan = guess(s, EFS_PLAN_STREAM, file, offset + length, now_us);
        if (plan)
            plan->run_bytes = run_bytes;
    } else if (!in_order && offset > WHOLE_FILE_BYTES && worth_filling(s, file)) {
        file->filled = guess(s, EFS_PLAN_FILL, file, 0, now_us) != NULL;
    }
}

void efs_scheduler_tick(struct efs_scheduler *s, uint64_t now_us, bool saturated)
{
    double seconds = (double)efs_max(now_us - s->tick_us, 1) / EFS_SECOND;
    bool expiring = now_us >= s->expiry_us;
    enum efs_pressure pressure = saturated                         ? EFS_PRESSURE_PROCESSORS
                                 : efs_list_empty(&s->ahead.plans) ? EFS_PRESSURE_NONE
                                                                   : EFS_PRESSURE_OWN_REQUESTS;
    s->latency_us = efs_policy_latency(s->latency_us, s->ahead.fetcher->source->latency_us,
                                       now_us - s->tick_us, pressure);
    s->tick_us = now_us;
    if (expiring)
        s->expiry_us = now_us + EFS_SECOND;
    efs_list_each_safe (link, &s->ahead.plans) {
        struct efs_plan *plan = plan_of(link);
        double pace = (double)(plan->entries_read - plan->entries_read_at_tick) / seconds;
        plan->pace += (pace - plan->pace) / 4;
        plan->entries_read_at_tick = plan->entries_read;
        double byte_pace = (double)(plan->run_bytes - plan->run_bytes_at_tick) / seconds;
        plan->byte_pace += (byte_pace - plan->byte_pace) / 4;
        plan->run_bytes_at_tick = plan->run_bytes;
        if (plan->stirred)
            plan->active_us = now_us;
        plan->stirred = false;
        if (expiring)
            efs_progress_expire(plan);

        /* A client's fill goes on only while the client asks how it is going, and stays for the
         * client to see how it ended. */
        bool watched = plan->kind == EFS_PLAN_FILL && plan->status.id != 0;
        uint64_t alive_us = watched ? plan->renewed_us : efs_max(plan->renewed_us, plan->active_us);
        if (now_us > alive_us + lease_us[plan->kind] || (efs_plan_finished(plan) && !watched))
            end_plan(plan);
    }
}

static unsigned weight(const struct efs_scheduler *s, const struct efs_plan *plan)
{
    if (efs_plan_queued(plan) == 0 && efs_list_empty(&plan->steps))
        return 0;
    return s->tick_us > plan->active_us + IDLE_US ? 1 : ACTIVE_WEIGHT;
}

/* A plan's part of the memory and of the connections. */
struct share {
    uint64_t bytes;
    unsigned requests;
};

static struct share share_of(const struct efs_scheduler *s, const struct efs_plan *plan,
                             unsigned total_weight)
{
    unsigned own = weight(s, plan);
    struct share share = {
        .bytes = s->limit_bytes * own / total_weight,
        .requests = efs_max(s->ahead.fetcher->source->concurrency * own / total_weight, 1),
    };
    if (plan->kind == EFS_PLAN_STREAM)
        share.bytes =
            efs_min(share.bytes, efs_policy_stream_window(plan->run_bytes, plan->byte_pace));
    if (plan->kind != EFS_PLAN_FILL)
        share.requests = efs_policy_requests(plan->pace, s->latency_us, share.requests);
    return share;
}

static uint64_t free_requests(const struct efs_scheduler *s, const struct efs_plan *plan,
                              struct share share)
{
    const struct efs_fetcher *f = s->ahead.fetcher;
    /* A fill's steps go on loading until they are committed, long after their requests. */
    if (plan->kind == EFS_PLAN_FILL)
        return less(share.requests, efs_min(f->transfers, plan->loading));
    return less(share.requests, plan->loading);
}

static uint64_t free_bytes(const struct efs_scheduler *s)
{
    return less(s->limit_bytes, s->ahead.fetcher->chunks.busy_bytes);
}

/* Returns true if the plan is well short of its share because others hold the memory. */
static bool refill(struct efs_scheduler *s, struct efs_plan *plan, struct share share)
{
    if (efs_plan_queued(plan) == 0 && efs_list_empty(&plan->startable))
        return false;
    /* Steps start in bursts: waking the other threads for each one would double their cost. */
    if (plan->lead_bytes > 0 && (free_requests(s, plan, share) < share.requests / 8 ||
                                 less(share.bytes, plan->lead_bytes) < share.bytes / 16))
        return false;
    while (free_requests(s, plan, share) > 0 &&
           plan->loading_bytes < efs_policy_bytes_under_way(plan->loaded_bytes)) {
        /* However small its share, a plan may have one step. */
        uint64_t own_bytes = plan->lead_bytes ? less(share.bytes, plan->lead_bytes) : UINT64_MAX;
        int rc = efs_step_start_next(plan, share.bytes, efs_min(own_bytes, free_bytes(s)));
        if (rc < 0)
            return rc == -ENOSPC && free_bytes(s) < own_bytes && plan->lead_bytes < share.bytes / 2;
    }
    return false;
}

/* Takes back the steps that are furthest ahead, until the plan is within its share. */
static bool trim(struct efs_plan *plan, uint64_t share_bytes)
{
    bool trimmed = false;
    for (struct efs_link *link = plan->steps.prev;
         plan->lead_bytes > share_bytes && link != &plan->steps && link != plan->steps.next;
         link = link->prev) {
        struct efs_step *step = efs_step_of(link);
        if (step->state == EFS_STEP_HELD || step->state == EFS_STEP_PUSHED)
            trimmed |= efs_step_rewind(step);
    }
    return trimmed;
}

static bool refill_all(struct efs_scheduler *s, unsigned total_weight)
{
    bool starved = false;
    efs_list_each (link, &s->ahead.plans)
        starved |= refill(s, plan_of(link), share_of(s, plan_of(link), total_weight));
    return starved;
}

void efs_scheduler_advance(struct efs_scheduler *s)
{
    unsigned total_weight = 0;
    efs_list_each (link, &s->ahead.plans)
        total_weight += weight(s, plan_of(link));
    if (total_weight == 0 || !refill_all(s, total_weight))
        return;
    bool trimmed = false;
    efs_list_each (link, &s->ahead.plans)
        trimmed |= trim(plan_of(link), share_of(s, plan_of(link), total_weight).bytes);
    if (trimmed)
        refill_all(s, total_weight);
}
