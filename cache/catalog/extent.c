/* Maps file offsets to extents. */
#include "cache/catalog/extent.h"

struct efs_extent efs_extent_at(struct efs_node *file, uint64_t offset, uint64_t length)
{
    const struct efs_layout *layout = file->layout;
    struct efs_extent extent = {.length = file->size_bytes, .object = file};
    if (layout) {
        size_t low = 0, high = layout->count;
        while (high - low > 1) {
            size_t middle = low + (high - low) / 2;
            if (layout->extents[middle].file_offset <= offset)
                low = middle;
            else
                high = middle;
        }
        extent = layout->extents[low];
    }
    uint64_t skipped = offset - extent.file_offset;
    extent.file_offset = offset;
    extent.offset += skipped;
    extent.length = efs_min(extent.length - skipped, length);
    return extent;
}
