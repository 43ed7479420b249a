/* How one object becomes many files: the front door of cache/format/. Any thread.
 *
 * An error's text says what is wrong with which member or dataset, and what to do. The caller puts
 * the container's name before it. Damage is -EBADMSG. */
#ifndef EFS_FORMAT_FORMAT_H
#define EFS_FORMAT_FORMAT_H

#include "cache/format/index.h"
#include "cache/format/reader.h"

enum efs_format {
    EFS_FORMAT_NONE,
    EFS_FORMAT_HDF5,
    EFS_FORMAT_TAR,
    EFS_FORMAT_ZIP,
    EFS_FORMAT_COMPRESSED_TAR, /* known only to be refused */
};

/* What a file's name promises, in any letter case. *certain is false for an ending that other kinds
 * of file have too, such as .mat and .nc. */
enum efs_format efs_format_by_name(const char *name, bool *certain);

/* What a file is, by its first bytes and, where those leave it open, its name: an HDF5 file may
 * begin with a user block, and a zip with anything. */
int efs_format_by_content(struct efs_reader *reader, const char *name, enum efs_format *out,
                          struct efs_error *err);

/* What the formats of one dataset share: processes, and places to go on inflating from. */
struct efs_formats;

struct efs_formats_config {
    uint64_t memory_bytes; /* --memory. What is kept between calls takes at most 1/32 of it. */
    uint64_t timeout_ms;
};

int efs_formats_open(const struct efs_formats_config *config, struct efs_formats **out,
                     struct efs_error *err);
/* Makes calls that wait for a process, now or later, fail with -ECANCELED. */
void efs_formats_cancel(struct efs_formats *formats);
/* Once no call is under way. Takes NULL. */
void efs_formats_close(struct efs_formats *formats);

/* The first part of any container. For HDF5, a newline and the value of --labels may follow. */
#define EFS_PART_TREE "tree"
/* Of an HDF5 file: its root holds one file, the flat twin. */
#define EFS_PART_TWIN "twin"

struct efs_indexing {
    struct efs_reader *reader;
    enum efs_format format;
    const char *part;
    uint64_t limit_bytes; /* of the index */
    /* How far above the part's root a link may lead. For a tree it is 0 if the container is the
     * whole mount, and 1 if it lies in the mount's root; for an archive and any other part, 0. */
    unsigned levels_above;
};

/* Gives the bytes for efs_index_open(), which the caller frees. */
int efs_format_index(struct efs_formats *formats, const struct efs_indexing *job, void **bytes,
                     size_t *length, struct efs_error *err);

/* Where decoded bytes go. */
struct efs_sink {
    /* The place for the view's bytes from `offset`, which lies in the span; *length is set to how
     * many follow there, at least 1. NULL if nobody wants those. Until the first call others may
     * still ask for bytes of the span, so make it only once there is something to put. */
    uint8_t *(*place)(struct efs_sink *sink, uint64_t offset, uint64_t *length);
};

struct efs_decoding {
    const struct efs_index *index;
    const struct efs_index_view *view; /* its address stands for it until `formats` is closed */
    const struct efs_index *table;     /* the part that the view names, or NULL */
    /* The span: one band, several in a row up to 4 MiB, or, of a band over EFS_WHOLE_BAND_BYTES,
     * any piece. Every byte of it that has a place must be written. */
    uint64_t offset, length;
    struct efs_reader *reader;
    struct efs_sink *sink;
    uint8_t *scratch; /* aligned as by malloc(), and holding anything */
};
#define EFS_WHOLE_BAND_BYTES (256 * EFS_MIB)

/* All the memory that decoding takes, but for small change. Looks at the first five fields only. */
int efs_format_scratch_bytes(const struct efs_decoding *job, uint64_t *bytes,
                             struct efs_error *err);

int efs_format_decode(struct efs_formats *formats, const struct efs_decoding *job,
                      struct efs_error *err);

#endif
