/* Maps file offsets to extents. */
#include "cache/catalog/extent.h"

#include "cache/catalog/rows.h"

static struct efs_extent literal(const void *bytes, uint64_t length)
{
    return (struct efs_extent){.length = length, .literal = bytes};
}

static struct efs_extent zeros(uint64_t length)
{
    static uint8_t nothing[256 * EFS_KIB]; /* not const, so that it takes no room in the program */
    return literal(nothing, efs_min(length, sizeof nothing));
}

static struct efs_extent in_entry(const struct efs_layout *layout, uint64_t offset, uint64_t length)
{
    const struct efs_index *index = layout->part->index;
    const struct efs_index_extent *extents = &index->extents[layout->entry->first];
    size_t low = 0, high = layout->entry->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (extents[middle].file_offset <= offset)
            low = middle;
        else
            high = middle;
    }
    const struct efs_index_extent *found = &extents[low];
    if (high < layout->entry->count)
        length = efs_min(length, extents[high].file_offset - offset);
    struct efs_extent extent = {.length = length,
                                .offset = found->offset + (offset - found->file_offset)};
    struct efs_view *view;
    switch (found->kind) {
    case EFS_EXTENT_CONTAINER:
        extent.object = &layout->container->object;
        return extent;
    case EFS_EXTENT_VIEW:
        view = efs_part_view(layout->part, found->number);
        extent.object = view ? &view->object : NULL;
        extent.fault = view ? NULL : EFS_NO_MEMORY_TEXT;
        return extent;
    case EFS_EXTENT_LITERAL:
        return literal(index->bytes + extent.offset, length);
    case EFS_EXTENT_ZEROS:
        return zeros(length);
    default:
        extent.fault = index->bytes + found->offset;
        return extent;
    }
}

static struct efs_extent in_strip(const struct efs_strip *strip, uint64_t offset, uint64_t length)
{
    const struct efs_index_rows *rows = &strip->rows;
    uint64_t at = offset % strip->stride_bytes;
    if (at < rows->header.length)
        return literal(efs_index_at(strip->layout.part->index, rows->header) + at,
                       efs_min(length, rows->header.length - at));
    if (at >= strip->file_bytes)
        return zeros(efs_min(length, strip->stride_bytes - at));
    uint64_t row = efs_strip_row_number(strip, offset / strip->stride_bytes);
    return in_entry(&strip->layout, row * rows->row_bytes + (at - rows->header.length),
                    efs_min(length, strip->file_bytes - at));
}

struct efs_extent efs_extent_at(struct efs_node *file, uint64_t offset, uint64_t length)
{
    const struct efs_layout *layout = file->layout;
    if (layout && layout->strip)
        return in_strip(layout->strip, offset, length);
    if (layout && layout->entry)
        return in_entry(layout, offset, length);
    return (struct efs_extent){
        .length = length, .object = layout ? &layout->container->object : file, .offset = offset};
}
