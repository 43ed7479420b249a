/* Which parts of a file the readers take. */
#include "cache/guess/habit.h"

#include <ctype.h>
#include <string.h>

#include "cache/fetch/grid.h"

#define LEAST_VISITS 6
#define MAX_TAIL_BYTES (2 * EFS_CHUNK_BYTES)

uint32_t efs_kind_of(const struct efs_node *file)
{
    uint32_t kind = 0;
    /* Digits are left out, since the parts of a split file differ only in those. */
    for (const char *c = strrchr(file->name, '.'); c && *c; c++) {
        if (!isdigit((unsigned char)*c))
            kind = kind * 131 + (uint32_t)tolower((unsigned char)*c);
    }
    return kind;
}

static struct efs_visit *visit_of(struct efs_habits *h, const struct efs_node *file)
{
    for (size_t i = 0; i < EFS_COUNT(h->recent); i++) {
        if (h->recent[i].file == file)
            return &h->recent[i];
    }
    return NULL;
}

static struct efs_visit *begin_visit(struct efs_habits *h, const struct efs_node *file,
                                     uint64_t offset)
{
    struct efs_visit visit = {.file = file, .kind = efs_kind_of(file)};
    /* The head may have been fetched by this very habit, and then read from the page cache. */
    struct efs_habit usual = efs_habits_of(h, visit.kind);
    if (!efs_habit_is_whole(usual))
        visit.read.head_bytes = efs_min(usual.head_bytes, offset);
    struct efs_visit *slot = &h->recent[h->next++ % EFS_COUNT(h->recent)];
    *slot = visit;
    return slot;
}

void efs_habits_note(struct efs_habits *h, const struct efs_node *file, uint64_t offset,
                     uint64_t length, bool foreseen)
{
    uint64_t size_bytes = file->size_bytes;
    if (size_bytes <= EFS_CHUNK_BYTES)
        return;
    struct efs_visit *visit = visit_of(h, file);
    if (!visit && foreseen)
        return;
    struct efs_habit *read = &(visit ? visit : begin_visit(h, file, offset))->read;
    if (efs_less(offset, read->head_bytes) <= EFS_CHUNK_BYTES / 2)
        read->head_bytes = efs_max(read->head_bytes, offset + length);
    else if (size_bytes - offset <= MAX_TAIL_BYTES)
        read->tail_bytes = efs_max(read->tail_bytes, size_bytes - offset);
}

struct efs_habit efs_habits_of(const struct efs_habits *h, uint32_t kind)
{
    struct efs_habit most = {0};
    unsigned visits = 0, whole = 0;
    for (size_t i = 0; i < EFS_COUNT(h->recent); i++) {
        const struct efs_visit *visit = &h->recent[i];
        if (!visit->file || visit->kind != kind)
            continue;
        visits++;
        if (visit->read.head_bytes >= visit->file->size_bytes) {
            whole++;
            continue;
        }
        most.head_bytes = efs_max(most.head_bytes, visit->read.head_bytes);
        most.tail_bytes = efs_max(most.tail_bytes, visit->read.tail_bytes);
    }
    /* Workers may be part of the way through most of them. */
    if (visits < LEAST_VISITS || whole * 4 >= visits)
        return EFS_HABIT_WHOLE;
    most.head_bytes = efs_round_up(efs_max(most.head_bytes, 1), EFS_CHUNK_BYTES);
    return most;
}

size_t efs_habit_entries(struct efs_habit habit, struct efs_node *file,
                         struct efs_plan_entry entries[2])
{
    uint64_t size_bytes = file->size_bytes;
    entries[0] = (struct efs_plan_entry){file, 0, habit.head_bytes};
    if (size_bytes == EFS_SIZE_UNKNOWN || size_bytes <= habit.head_bytes || habit.tail_bytes == 0)
        return 1;
    /* Tails begin on a page, so they differ by up to one from file to file. */
    uint64_t tail_at = efs_less(size_bytes, habit.tail_bytes + EFS_PAGE_BYTES);
    entries[1] = (struct efs_plan_entry){file, efs_max(tail_at, habit.head_bytes), size_bytes};
    return 2;
}
