/* Notices readers that go from file to file in a known order. */
#include "cache/guess/track.h"

#include "cache/catalog/walk.h"
#include "cache/guess/habit.h"

enum {
    LEAST_READS = 16,
    LEAST_READS_IN_A_ROW = 8,
    LISTING_REACH = 32, /* files of the kind; workers overtake each other */
    SMALL_DIRECTORY = 128,
    NODES_SEARCHED = 128,
    HISTORY_REACH = 32, /* the reads of all workers are interleaved there */
};

static struct efs_track *track_ending_in(struct efs_tracks *t, const struct efs_node *file)
{
    for (size_t i = 0; i < EFS_COUNT(t->recent); i++) {
        if (t->recent[i].furthest == file && t->recent[i].order == EFS_TRACK_LISTING)
            return &t->recent[i];
    }
    return NULL;
}

/* A track near a file, and how many files away it ends. */
struct candidate {
    struct efs_track *track;
    unsigned distance;
    bool is_behind;
};

/* Looks on one side of the file. Workers that overtake each other begin stray tracks, so it is the
 * longest that counts, and not the nearest. */
static void search_listing(struct efs_tracks *t, struct efs_node *file, bool behind,
                           struct candidate *best)
{
    uint32_t kind = efs_kind_of(file);
    struct efs_node *node = file;
    for (unsigned i = 0, distance = 0; i < NODES_SEARCHED && distance < LISTING_REACH; i++) {
        node = behind ? efs_walk_back(node) : efs_walk_next(NULL, node);
        if (!node)
            return;
        if (node->is_directory || efs_kind_of(node) != kind)
            continue;
        distance++;
        struct efs_track *track = track_ending_in(t, node);
        if (track && (!best->track || track->reads > best->track->reads))
            *best = (struct candidate){track, distance, behind};
    }
}

static struct efs_track *begin_track(struct efs_tracks *t, enum efs_track_order order,
                                     struct efs_node *file)
{
    struct efs_track *oldest = t->recent;
    for (size_t i = 1; i < EFS_COUNT(t->recent); i++) {
        if (t->recent[i].used < oldest->used)
            oldest = &t->recent[i];
    }
    *oldest = (struct efs_track){
        .order = order, .first = file, .furthest = file, .span = 1, .began = t->clock};
    return oldest;
}

static struct efs_track *count_read(const struct efs_tracks *t, struct efs_track *track)
{
    track->reads++;
    track->used = t->clock;
    return track;
}

static struct efs_track *follow_listing(struct efs_tracks *t, struct efs_node *file)
{
    struct candidate best = {.track = track_ending_in(t, file)};
    if (best.track)
        return best.track;
    search_listing(t, file, true, &best);
    search_listing(t, file, false, &best);
    if (!best.track)
        best.track = begin_track(t, EFS_TRACK_LISTING, file);
    best.track->in_a_row = best.is_behind && best.distance == 1 ? best.track->in_a_row + 1 : 1;
    if (best.is_behind) {
        best.track->furthest = file;
        best.track->span += best.distance;
    } else {
        best.track->span = efs_max(best.track->span, best.distance + 1);
    }
    return count_read(t, best.track);
}

static struct efs_track *follow_history(struct efs_tracks *t, struct efs_node *file, uint32_t place)
{
    struct efs_track *nearest = NULL;
    uint32_t distance = HISTORY_REACH + 1;
    for (size_t i = 0; i < EFS_COUNT(t->recent); i++) {
        struct efs_track *track = &t->recent[i];
        if (track->order == EFS_TRACK_HISTORY && track->place < place &&
            place - track->place < distance) {
            nearest = track;
            distance = place - track->place;
        }
    }
    if (nearest)
        nearest->span += distance;
    else
        nearest = begin_track(t, EFS_TRACK_HISTORY, file);
    nearest->furthest = file;
    nearest->place = place;
    return count_read(t, nearest);
}

/* Whether a shuffle of `files` would hardly ever put so many of its reads within the track. */
static bool is_straight(const struct efs_tracks *t, const struct efs_track *track, uint64_t files)
{
    uint64_t all_reads = t->clock - track->began + 1;
    bool is_dense = track->span <= track->reads + track->reads / 2;
    if (track->in_a_row >= LEAST_READS_IN_A_ROW && all_reads <= 4 * track->reads)
        return true;
    /* Of a listing that is read with gaps, the files in the gaps would be fetched in vain. */
    if (track->reads < LEAST_READS || (track->order == EFS_TRACK_LISTING && !is_dense))
        return false;
    /* It would put all_reads * span / files there. Four times that comes less than once in 10^5. */
    if (track->reads * files >= 4 * all_reads * track->span)
        return true;
    /* That cannot be reached in small directories, where little is lost by being wrong. */
    return files < SMALL_DIRECTORY && is_dense && all_reads <= 4 * track->reads;
}

bool efs_tracks_note(struct efs_tracks *t, struct efs_node *file, struct efs_track *found)
{
    uint32_t place = efs_history_place(&t->history, file);
    t->clock++;
    struct efs_track *listed = follow_listing(t, file);
    struct efs_track *repeated = place ? follow_history(t, file, place) : NULL;
    /* A repeat keeps its old place, since what follows there will be fetched and go unseen. */
    if (!repeated || repeated->reads == 1)
        efs_history_add(&t->history, file);

    struct efs_track *track = NULL;
    if (is_straight(t, listed, file->parent->children->count))
        track = listed;
    else if (repeated && is_straight(t, repeated, t->history.distinct))
        track = repeated;
    if (!track)
        return false;
    *found = *track;
    *track = (struct efs_track){0};
    return true;
}
