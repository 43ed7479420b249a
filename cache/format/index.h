/* An index: what a format has found out about a container, as one block of bytes. The same bytes
 * come from the HDF5 program, lie on disk and are used in memory.
 *
 * A container is described in *parts*, each an index of its own and named by a text. The first
 * gives the tree, and names the others, which are made only when something needs them. */
#ifndef EFS_FORMAT_INDEX_H
#define EFS_FORMAT_INDEX_H

#include "cache/util/error.h"

/* Covers this layout, the views' parameters, and which files a format makes of a container. */
#define EFS_INDEX_FORMAT 1

/* Bytes of the index, from a multiple of 8 if they hold numbers. A NUL follows them. */
struct efs_index_text {
    uint32_t at, length;
};

enum efs_index_extent_kind {
    EFS_EXTENT_CONTAINER, /* the container's own bytes from `offset` */
    EFS_EXTENT_VIEW,      /* the bytes of view `number` from `offset` */
    EFS_EXTENT_LITERAL,   /* the index's bytes from `offset` */
    EFS_EXTENT_ZEROS,
    EFS_EXTENT_FAULT, /* cannot be read; the NUL-terminated text at `offset` says why */
};

/* It ends where the next begins, and the last with its file. None is empty. */
struct efs_index_extent {
    uint64_t file_offset, offset;
    uint32_t kind, number;
};

enum efs_index_entry_kind {
    EFS_ENTRY_FILE,      /* extents `first`, and on for `count` */
    EFS_ENTRY_DIRECTORY, /* entries `first`, and on for `count`: after it, and sorted by name */
    EFS_ENTRY_LINK,      /* a symbolic link to `text` */
    EFS_ENTRY_LATER,     /* a directory that is the root of the part named `text` */
    EFS_ENTRY_CLASSES,   /* the same, where that root holds a directory for each class */
    EFS_ENTRY_ROWS,      /* a computed directory: extents as for a file, cut up as `text` says */
    EFS_ENTRY_BROKEN,    /* a directory that cannot be listed; `text` says why */
};

struct efs_index_entry {
    struct efs_index_text name, text;
    uint64_t size_bytes; /* of its extents */
    int64_t mtime_s;     /* 0 for the container's own */
    uint32_t kind, first, count, spare;
};

/* The text of a ROWS entry. Row n is a file named n, padded to `digits`, and then `suffix`. It
 * holds `header` and then `row_bytes` of the entry's extents from n * row_bytes. */
struct efs_index_rows {
    uint64_t count;     /* of files, at most EFS_INDEX_MAX_ROWS */
    uint64_t row_bytes; /* may be 0, if the header is not empty */
    struct efs_index_text header;
    struct efs_index_text numbers; /* `count` ascending uint64_t; empty for 0 to count - 1 */
    uint32_t digits;               /* enough for every number, and at most 20 */
    char suffix[12];
};
#define EFS_INDEX_MAX_ROWS (UINT64_C(1) << 39)

enum efs_codec {
    EFS_CODEC_ARRAY,   /* cache/format/array.h */
    EFS_CODEC_ZIP,     /* one member */
    EFS_CODEC_LIBRARY, /* whatever libhdf5 reads, in the HDF5 program */
};

enum efs_view_flags {
    /* Decoding is dear, so the disk cache keeps the result, and the container's bytes are read past
     * it. Without this it is the other way round. */
    EFS_VIEW_KEEP = 1,
    /* Decoding goes on cheaply from where it last ended, so one span is decoded at a time. */
    EFS_VIEW_IN_ORDER = 2,
};

/* Bytes that must be decoded from the container.
 *
 * They are cut into periods, and each period into bands, the last of which may be short. A band is
 * what is best decoded at once: ideally no stored unit has bytes in two. */
struct efs_index_view {
    /* For messages, and its key in the disk cache: within a container, views of the same name have
     * the same bytes and bands, also in different parts. */
    struct efs_index_text name;
    struct efs_index_text table;      /* the part whose payload decoding needs, or empty */
    struct efs_index_text parameters; /* the codec's own, which checks them itself */
    uint64_t size_bytes, period_bytes, band_bytes; /* 0 < band <= period <= size < 2^62 */
    uint32_t codec, flags;
};

struct efs_index {
    const char *bytes; /* the whole block; `at` and literal offsets count from here */
    size_t length;
    const struct efs_index_entry *entries; /* the first is the root, a DIRECTORY */
    const struct efs_index_extent *extents;
    const struct efs_index_view *views;
    uint32_t entry_count, extent_count, view_count;
    struct efs_index_text payload;     /* of a part that is not a tree */
    struct efs_index_text notes;       /* lines for the log: what was left out, and why */
    struct efs_index_text label_fault; /* why --labels has made no directory, if it has not */
};

/* Takes `bytes`, from malloc(), also on failure. Trusts nothing in them: afterwards all that this
 * file says holds, every name is one that a file can have, no entry has two parents, the tree is at
 * most 2,048 deep, every extent lies within the container, its view or the index, every row within
 * its entry, and no link can lead more than `levels_above` above the root. Returns 0, -ENOMEM or
 * -EBADMSG, which is also what another EFS_INDEX_FORMAT gets. */
int efs_index_open(void *bytes, size_t length, uint64_t container_bytes, unsigned levels_above,
                   struct efs_index **out, struct efs_error *err);

/* Takes NULL. */
void efs_index_close(struct efs_index *index);

static inline const char *efs_index_at(const struct efs_index *index, struct efs_index_text text)
{
    return index->bytes + text.at;
}

#endif
