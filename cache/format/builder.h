/* Makes an index from what a format finds, in the order in which it finds it. One thread at a time.
 *
 * A failure sticks: later calls do nothing and return it again, and efs_builder_finish() explains
 * it. It is -ENOMEM, or -E2BIG past the limit. A loop over a container should stop at the first.
 *
 * Paths are relative to the root. Empty and "." components are dropped, and missing directories
 * implied. The last entry of a path wins, but a path with entries below it is a directory. A path
 * that is absolute, has a ".." component or a name over 255 bytes, or is over 4,095 bytes long, is
 * left out with a note. */
#ifndef EFS_FORMAT_BUILDER_H
#define EFS_FORMAT_BUILDER_H

#include "cache/format/index.h"

struct efs_builder;

/* `limit_bytes` bounds the index, and twice that the builder's memory. NULL without memory. */
struct efs_builder *efs_builder_new(uint64_t limit_bytes, unsigned levels_above);
void efs_builder_free(struct efs_builder *b);
bool efs_builder_failed(const struct efs_builder *b);

/* These add an entry. `kind` is DIRECTORY (`text` is NULL), LINK, LATER, CLASSES or BROKEN. A
 * link's inner ".." are resolved by name; one that is absolute, empty or could lead more than
 * `levels_above` above the root is left out with a note. */
int efs_builder_entry(struct efs_builder *b, const char *path, enum efs_index_entry_kind kind,
                      const char *text, int64_t mtime_s);
int efs_builder_file(struct efs_builder *b, const char *path, int64_t mtime_s);

/* Whatever `target` is at this moment, by another name. Left out with a note unless that is a file
 * or a link. */
int efs_builder_hard_link(struct efs_builder *b, const char *path, const char *target);

/* Notes that `path` is left out, and why. As its last entry, that removes an earlier one. */
int efs_builder_leave_out(struct efs_builder *b, const char *path, const char *reason);

/* Skips the slashes that begin an archive's absolute name, as tar and unzip do. Notes the first. */
const char *efs_builder_relative(struct efs_builder *b, const char *path);

struct efs_rows_plan {
    uint64_t count, row_bytes;
    const void *header;
    size_t header_bytes;
    const uint64_t *numbers; /* or NULL */
    unsigned digits;
    const char *suffix;
};
int efs_builder_rows(struct efs_builder *b, const char *path, const struct efs_rows_plan *rows);

/* These append to the latest file or rows. A length may be 0. Literal bytes are copied. */
int efs_builder_container_bytes(struct efs_builder *b, uint64_t offset, uint64_t length);
int efs_builder_view_bytes(struct efs_builder *b, uint32_t view, uint64_t offset, uint64_t length);
int efs_builder_literal(struct efs_builder *b, const void *bytes, size_t length);
int efs_builder_zeros(struct efs_builder *b, uint64_t length);
/* The text names the member or dataset, the cause and the remedy. The reader adds the container. */
int efs_builder_fault(struct efs_builder *b, uint64_t length, const char *format, ...)
    EFS_PRINTF(3, 4);

struct efs_view_plan {
    const char *name, *table; /* `table` may be NULL */
    const void *parameters;
    size_t parameter_bytes;
    uint64_t size_bytes, period_bytes, band_bytes;
    enum efs_codec codec;
    unsigned flags;
};
/* Gives the view's number in *number. May come between the extents of a file. */
int efs_builder_view(struct efs_builder *b, const struct efs_view_plan *view, uint32_t *number);

/* Appends to the payload. */
int efs_builder_payload(struct efs_builder *b, const void *bytes, size_t length);

/* Only the first twenty notes are kept, and then how many more there were. */
void efs_builder_note(struct efs_builder *b, const char *format, ...) EFS_PRINTF(2, 3);
/* The first one is kept. */
void efs_builder_label_fault(struct efs_builder *b, const char *format, ...) EFS_PRINTF(2, 3);

/* Gives the bytes for efs_index_open(), which the caller frees. The builder can then only be freed.
 */
int efs_builder_finish(struct efs_builder *b, void **bytes, size_t *length, struct efs_error *err);

#endif
