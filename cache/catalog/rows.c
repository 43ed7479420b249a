/* Directories of rows. */
#include "cache/catalog/rows.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool enrol(struct efs_containers *all, struct efs_strip *strip)
{
    struct efs_strip ***block = &all->strips[all->strip_count / EFS_STRIP_BLOCK];
    if (!*block && !(*block = calloc(EFS_STRIP_BLOCK, sizeof(struct efs_strip *))))
        return false;
    strip->serial = all->strip_count++;
    (*block)[strip->serial % EFS_STRIP_BLOCK] = strip;
    return true;
}

int efs_strip_add(struct efs_node *directory, struct efs_error *err)
{
    struct efs_layout *layout = directory->layout;
    struct efs_containers *all = layout->container->all;
    struct efs_index_rows rows;
    if (layout->strip)
        return 0;
    memcpy(&rows, efs_index_at(layout->part->index, layout->entry->text), sizeof rows);
    uint64_t file_bytes = rows.header.length + efs_min(rows.row_bytes, INT64_MAX);
    uint64_t stride_bytes = efs_round_up(efs_max(file_bytes, 1), EFS_PAGE_BYTES);
    if (rows.count > INT64_MAX / stride_bytes)
        return efs_fail(err, -EBADMSG, "%s has over 8 EiB of rows; check the file",
                        directory->name);
    if (all->strip_count == 1 << EFS_STRIP_BITS)
        return efs_fail(err, -EMFILE,
                        "this mount already shows the rows of %d datasets; mount fewer at once",
                        1 << EFS_STRIP_BITS);
    struct efs_strip *strip = malloc(sizeof *strip);
    if (!strip)
        return efs_fail_memory(err);
    *strip = (struct efs_strip){.file = {.parent = directory,
                                         .name = directory->name,
                                         .size_bytes = rows.count * stride_bytes,
                                         .mtime_s = directory->mtime_s,
                                         .layout = &strip->layout},
                                .layout = *layout,
                                .rows = rows,
                                .file_bytes = file_bytes,
                                .stride_bytes = stride_bytes};
    if (!enrol(all, strip)) {
        free(strip);
        return efs_fail_memory(err);
    }
    layout->strip = strip->layout.strip = strip;
    return 0;
}

struct efs_strip *efs_strip_by_serial(const struct efs_containers *all, uint32_t serial)
{
    return all->strips[serial / EFS_STRIP_BLOCK][serial % EFS_STRIP_BLOCK];
}

uint64_t efs_strip_row_number(const struct efs_strip *strip, uint64_t place)
{
    uint64_t number = place;
    if (strip->rows.numbers.length > 0)
        memcpy(&number,
               efs_index_at(strip->layout.part->index, strip->rows.numbers) + place * sizeof number,
               sizeof number);
    return number;
}

void efs_strip_name(const struct efs_strip *strip, uint64_t place, char name[EFS_ROW_NAME_BYTES])
{
    snprintf(name, EFS_ROW_NAME_BYTES, "%0*" PRIu64 "%.*s", (int)efs_min(strip->rows.digits, 20),
             efs_strip_row_number(strip, place), (int)sizeof strip->rows.suffix,
             strip->rows.suffix);
}

bool efs_strip_find(const struct efs_strip *strip, const char *name, size_t length, uint64_t *place)
{
    uint64_t number = 0, low = 0, high = strip->rows.count;
    for (size_t i = 0; i < length && i < strip->rows.digits; i++)
        number = number * 10 + (uint8_t)(name[i] - '0');
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (efs_strip_row_number(strip, middle) < number)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == strip->rows.count)
        return false;
    /* Whatever the digits came to, only the row's one spelling is its name. */
    char spelling[EFS_ROW_NAME_BYTES];
    efs_strip_name(strip, low, spelling);
    *place = low;
    return strlen(spelling) == length && memcmp(spelling, name, length) == 0;
}
