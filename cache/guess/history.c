/* The order in which files were last read. */
#include "cache/guess/history.h"

#include <stdlib.h>

void efs_history_free(struct efs_history *h)
{
    free(h->files);
}

void efs_history_add(struct efs_history *h, struct efs_node *file)
{
    if (!h->files && !(h->files = calloc(h->capacity, sizeof(struct efs_node *))))
        return;
    if (!efs_history_place(h, file) && h->distinct < h->capacity)
        h->distinct++;
    h->last = h->last == UINT32_MAX ? 1 : h->last + 1;
    h->files[h->last % h->capacity] = file;
    file->place_in_history = h->last;
}

struct efs_node *efs_history_at(const struct efs_history *h, uint32_t place)
{
    bool is_known = place > 0 && place <= h->last && h->last - place < h->capacity;
    return is_known ? h->files[place % h->capacity] : NULL;
}

uint32_t efs_history_place(const struct efs_history *h, const struct efs_node *file)
{
    return efs_history_at(h, file->place_in_history) == file ? file->place_in_history : 0;
}
