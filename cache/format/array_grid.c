/* Arithmetic on shapes. Once efs_grid_init() has passed them, nothing here overflows. */
#include "cache/format/array_grid.h"

#define LARGEST_VIEW_BYTES ((UINT64_C(1) << 62) - 1)
#define SMALLEST_BAND_BYTES (16 * EFS_KIB)
/* Joining stored chunks fetches and decodes rows that nobody wants, so only tiny ones are joined.
 */
#define SMALLEST_FILTERED_BAND_BYTES (2 * EFS_KIB)
#define HANDY_BYTES EFS_MIB

enum {
    ROWS,
    CHANNELS,
    HEIGHT,
    WIDTH,
    IMAGE_RANK
};

static uint64_t divide_up(uint64_t a, uint64_t b)
{
    return a / b + (a % b != 0);
}

static bool set_strides(unsigned rank, const uint64_t *extents, uint64_t limit_bytes,
                        uint64_t *strides, uint64_t *bytes)
{
    *bytes = 1;
    for (unsigned d = rank + 1; d-- > 0;) {
        strides[d] = *bytes;
        if (extents[d] == 0 || __builtin_mul_overflow(*bytes, extents[d], bytes))
            return false;
    }
    return *bytes <= limit_bytes;
}

/* Shrinks `chunk`, from dimension 0 to `last` at most, to a run of itself: of one index of the
 * first dimension where that is handy, or as many as make `wanted_bytes`. */
static void cut_to_run(uint64_t *chunk, const uint64_t *strides, unsigned last,
                       uint64_t wanted_bytes)
{
    unsigned d = 0;
    for (; d < last && strides[d] > HANDY_BYTES; d++)
        chunk[d] = 1;
    chunk[d] = efs_min(chunk[d], divide_up(wanted_bytes, strides[d]));
}

static void set_view_order(struct efs_grid *g)
{
    static const uint8_t image[] = {ROWS, HEIGHT, WIDTH, CHANNELS, IMAGE_RANK};
    uint64_t bytes = 1;
    for (unsigned i = g->rank + 1; i-- > 0;) {
        unsigned d = g->order[i] = g->channels_last ? image[i] : i;
        g->view_stride[d] = bytes;
        bytes *= g->shape[d];
    }
}

bool efs_grid_init(struct efs_grid *g, const struct efs_array *array)
{
    bool contiguous = array->flags & EFS_ARRAY_CONTIGUOUS;
    unsigned rank = g->rank = array->rank;
    g->channels_last = array->flags & EFS_ARRAY_CHANNELS_LAST;
    if (rank == 0 || rank > EFS_ARRAY_MAX_RANK ||
        (g->channels_last && (rank != IMAGE_RANK || array->element_bytes != 1)))
        return false;
    for (unsigned d = 0; d < rank; d++) {
        g->shape[d] = array->shape[d];
        g->chunk[d] = contiguous ? array->shape[d] : array->chunk[d];
    }
    g->shape[rank] = g->chunk[rank] = array->element_bytes;
    if (!set_strides(rank, g->shape, LARGEST_VIEW_BYTES, g->stride, &g->size_bytes))
        return false;
    if (contiguous)
        cut_to_run(g->chunk, g->stride, rank - 1, HANDY_BYTES);
    if (!set_strides(rank, g->chunk, UINT32_MAX, g->chunk_stride, &g->chunk_bytes))
        return false;
    for (unsigned d = 0; d <= rank; d++)
        g->across[d] = divide_up(g->shape[d], g->chunk[d]);
    set_view_order(g);
    return true;
}

void efs_grid_bands(const struct efs_grid *g, bool divisible, uint64_t *period_bytes,
                    uint64_t *band_bytes)
{
    uint64_t unit[EFS_GRID_MAX_AXES] = {0};
    unsigned last = g->channels_last ? ROWS : g->rank - 1, d = 0;
    for (unsigned i = 0; i < g->rank; i++)
        unit[i] = efs_min(g->chunk[i], g->shape[i]);
    if (divisible)
        cut_to_run(unit, g->chunk_stride, last, SMALLEST_BAND_BYTES);
    uint64_t least_bytes = divisible ? SMALLEST_BAND_BYTES : SMALLEST_FILTERED_BAND_BYTES;
    while (d < last && unit[d] == 1 && g->stride[d] > least_bytes)
        d++;
    uint64_t unit_bytes = efs_max(unit[d] * g->stride[d], 1);
    *period_bytes = g->shape[d] * g->stride[d];
    *band_bytes = efs_min(divide_up(least_bytes, unit_bytes) * unit_bytes, *period_bytes);
}

/* The number of the first or last chunk that may meet the span. Chunks and bytes are in the same
 * order only for as long as the dimensions so far leave a single index to the chunks at that end.
 */
static uint64_t outer_chunk(const struct efs_grid *g, const struct efs_grid_span *span, bool last)
{
    const uint64_t *index = last ? span->last : span->first;
    uint64_t number = 0;
    bool in_order = true, ends_agree = true;
    for (unsigned d = 0; d < g->rank; d++) {
        uint64_t outermost = last ? g->across[d] - 1 : 0;
        number = number * g->across[d] + (in_order ? index[d] / g->chunk[d] : outermost);
        ends_agree &= span->first[d] == span->last[d];
        in_order &= !g->channels_last && (ends_agree || g->chunk[d] == 1);
    }
    return number;
}

void efs_grid_span(const struct efs_grid *g, uint64_t offset, uint64_t length,
                   struct efs_grid_span *span)
{
    for (unsigned d = 0; d <= g->rank; d++) {
        span->first[d] = offset / g->view_stride[d] % g->shape[d];
        span->last[d] = (offset + length - 1) / g->view_stride[d] % g->shape[d];
    }
    span->first_chunk = outer_chunk(g, span, false);
    span->last_chunk = outer_chunk(g, span, true);
}

void efs_grid_box(const struct efs_grid *g, uint64_t number, struct efs_grid_box *box)
{
    box->offset = box->view_offset = 0;
    box->partial = false;
    for (unsigned d = g->rank + 1; d-- > 0; number /= g->across[d]) {
        box->origin[d] = number % g->across[d] * g->chunk[d];
        box->extent[d] = efs_min(g->chunk[d], g->shape[d] - box->origin[d]);
        box->offset += box->origin[d] * g->stride[d];
        box->view_offset += box->origin[d] * g->view_stride[d];
        box->partial |= box->extent[d] < g->chunk[d];
    }
}

/* How many of the box's bytes come before the one at `index` in the view, or up to it. */
static uint64_t count_before(const struct efs_grid *g, const struct efs_grid_box *box,
                             const uint64_t *index, bool inclusive)
{
    uint64_t count = 0;
    bool inside = true;
    for (unsigned i = 0; i <= g->rank; i++) {
        unsigned d = g->order[i];
        count *= box->extent[d];
        if (inside)
            count += efs_min(efs_less(index[d], box->origin[d]), box->extent[d]);
        inside &= index[d] >= box->origin[d] && index[d] < box->origin[d] + box->extent[d];
    }
    return count + (inside && inclusive);
}

/* Where in the chunk the box's byte of that place in the view's order is. */
static uint64_t place_in_chunk(const struct efs_grid *g, const struct efs_grid_box *box,
                               uint64_t place)
{
    uint64_t offset = 0;
    for (unsigned i = g->rank + 1; i-- > 0;) {
        unsigned d = g->order[i];
        offset += place % box->extent[d] * g->chunk_stride[d];
        place /= box->extent[d];
    }
    return offset;
}

struct efs_grid_share efs_grid_share(const struct efs_grid *g, const struct efs_grid_box *box,
                                     const struct efs_grid_span *span)
{
    uint64_t begin = count_before(g, box, span->first, false);
    uint64_t end = count_before(g, box, span->last, true);
    if (begin == end)
        return (struct efs_grid_share){0};
    /* Of whole pixels, the first byte in the view is the first in the chunk; the last likewise. */
    uint64_t pixel = g->channels_last ? box->extent[CHANNELS] : 1;
    return (struct efs_grid_share){
        .bytes = end - begin,
        .begin = place_in_chunk(g, box, begin / pixel * pixel),
        .end = place_in_chunk(g, box, divide_up(end, pixel) * pixel - 1) + 1,
    };
}
