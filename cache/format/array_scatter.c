/* Walks a chunk in the view's order, so that each answer of the sink serves for many runs. */
#include "cache/format/array_scatter.h"

#include <string.h>

#include "cache/format/filter_transpose.h"

/* `count` steps, each over `reach` bytes of the view. The steps of the innermost are bytes. */
struct axis {
    uint64_t count, to_step, from_step, reach;
};

struct walk {
    struct efs_scatter *scatter;
    struct axis axes[EFS_GRID_MAX_AXES]; /* from the innermost */
    const uint8_t *bytes;                /* NULL to stop at the first place */
    uint64_t next, end;                  /* what is left of the span */
};

static void ask_sink(struct efs_scatter *s, uint64_t offset)
{
    if (offset >= s->begin && offset < s->end)
        return;
    uint64_t length;
    s->place = s->job->sink->place(s->job->sink, offset, &length);
    s->begin = offset;
    s->end = offset + efs_min(length, s->job->offset + s->job->length - offset);
}

/* Joins dimensions that follow on both in the chunk and in the view. Returns the outermost axis. */
static unsigned set_axes(struct axis *axes, const struct efs_grid *g,
                         const struct efs_grid_box *box)
{
    struct axis *a = axes;
    *a = (struct axis){.count = 1, .to_step = 1, .from_step = 1, .reach = 1};
    for (unsigned i = g->rank + 1; i-- > 0;) {
        unsigned d = g->order[i];
        struct axis outer = {box->extent[d], g->view_stride[d], g->chunk_stride[d],
                             (a->count - 1) * a->to_step + a->reach};
        if (outer.count == 1)
            continue;
        if (outer.to_step == a->count * a->to_step && outer.from_step == a->count * a->from_step)
            a->count *= outer.count;
        else if (a->count == 1 && outer.to_step == 1)
            *a = outer;
        else
            *++a = outer;
    }
    return a - axes;
}

static inline __attribute__((always_inline)) void
copy_each(uint8_t *to, const uint8_t *from, const struct axis *a, uint64_t count, size_t run_bytes)
{
    uint64_t to_step = a->to_step, from_step = a->from_step;
    for (uint64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, run_bytes);
}

/* A call of memcpy() would cost more than the copying of a single number. */
static void copy_runs(uint8_t *to, const uint8_t *from, const struct axis *a, uint64_t count)
{
    if (a->reach == 1 && a->to_step == 1 && a->from_step == 1)
        memcpy(to, from, count);
    else if (a->reach == 1)
        copy_each(to, from, a, count, 1);
    else if (a->reach == 2)
        copy_each(to, from, a, count, 2);
    else if (a->reach == 4)
        copy_each(to, from, a, count, 4);
    else if (a->reach == 8)
        copy_each(to, from, a, count, 8);
    else
        copy_each(to, from, a, count, a->reach);
}

/* Copies up to `most` steps at once, if they are plain enough and lie wholly in the sink's latest
 * answer. Returns how many. */
static uint64_t copy_steps(const struct walk *w, unsigned level, uint64_t to, uint64_t from,
                           uint64_t most)
{
    const struct efs_scatter *s = w->scatter;
    const struct axis *a = &w->axes[level], *inner = w->axes;
    bool runs = level == 0 || inner->from_step == 1;
    if (level > 1 || (!runs && a->from_step != 1) || to < s->begin || to + a->reach > s->end)
        return 0;
    uint64_t count = efs_min(most, (s->end - to - a->reach) / a->to_step + 1);
    uint8_t *place = s->place + (to - s->begin);
    if (runs)
        copy_runs(place, w->bytes + from, a, count);
    else
        efs_transpose_bytes(place, a->to_step, w->bytes + from, inner->from_step, inner->count,
                            count);
    return count;
}

/* Returns true if it has stopped at a place. */
static bool walk_axis(struct walk *w, unsigned level, uint64_t to, uint64_t from)
{
    const struct axis *a = &w->axes[level];
    for (uint64_t i = 0; i < a->count;) {
        uint64_t at = to + i * a->to_step, source = from + i * a->from_step;
        if (at >= w->end || w->next >= w->end)
            break;
        if (at + a->reach <= w->next) {
            i = (w->next - to - a->reach) / a->to_step + 1;
            continue;
        }
        ask_sink(w->scatter, efs_max(at, w->next));
        if (!w->scatter->place) {
            w->next = w->scatter->end;
            continue;
        }
        if (!w->bytes && at >= w->next)
            return true;
        uint64_t copied = w->bytes ? copy_steps(w, level, at, source, a->count - i) : 0;
        if (copied == 0 && level > 0 && walk_axis(w, level - 1, at, source))
            return true;
        i += efs_max(copied, 1);
    }
    return false;
}

static bool walk_box(struct efs_scatter *s, const struct efs_grid_box *box, const uint8_t *bytes,
                     uint64_t skipped_bytes)
{
    struct walk w; /* not zeroed, as chunks may be many and tiny */
    w.scatter = s;
    w.bytes = bytes;
    w.next = s->job->offset;
    w.end = s->job->offset + s->job->length;
    /* The source offset wraps around, and has come back by the first byte of the span. */
    return walk_axis(&w, set_axes(w.axes, s->grid, box), box->view_offset, -skipped_bytes);
}

void efs_scatter_chunk(struct efs_scatter *s, const struct efs_grid_box *box, const uint8_t *bytes,
                       uint64_t skipped_bytes)
{
    walk_box(s, box, bytes, skipped_bytes);
}

bool efs_scatter_wants(struct efs_scatter *s, const struct efs_grid_box *box)
{
    return walk_box(s, box, NULL, 0);
}

void efs_scatter_fill(struct efs_scatter *s, const uint8_t *element, size_t element_bytes)
{
    for (uint64_t at = s->job->offset; at < s->job->offset + s->job->length; at = s->end) {
        ask_sink(s, at);
        if (!s->place)
            continue;
        uint8_t *place = s->place + (at - s->begin);
        uint64_t length = s->end - at, done = efs_min(length, element_bytes);
        uint64_t phase = at % element_bytes, first = efs_min(done, element_bytes - phase);
        memcpy(place, element + phase, first);
        memcpy(place + first, element, done - first);
        for (; done < length; done *= 2)
            memcpy(place + done, place, efs_min(done, length - done));
    }
}
