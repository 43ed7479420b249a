/* An object's header as the file has it: a list of messages. */
#ifndef EFS_FORMAT_HDF5_HEADER_H
#define EFS_FORMAT_HDF5_HEADER_H

#include "cache/format/hdf5/raw.h"

enum efs_h5_message_type {
    EFS_H5_NIL = 0,
    EFS_H5_DATASPACE = 1,
    EFS_H5_LINK_INFO = 2,
    EFS_H5_OLD_FILL = 4,
    EFS_H5_FILL = 5,
    EFS_H5_LINK = 6,
    EFS_H5_EXTERNAL_FILES = 7,
    EFS_H5_LAYOUT = 8,
    EFS_H5_FILTERS = 11,
    EFS_H5_CONTINUATION = 16,
    EFS_H5_SYMBOL_TABLE = 17,
};

#define EFS_H5_MESSAGE_SHARED 2 /* its bytes only say where it is */

struct efs_h5_message {
    uint16_t type, order, length;
    uint8_t flags;
    size_t at; /* in the header's `bodies` */
};

struct efs_h5_header {
    uint64_t address;
    unsigned version;
    size_t message_prefix_bytes;
    /* What comes before the messages of its first block, and the room for those. */
    uint8_t prefix[40];
    size_t prefix_bytes;
    uint64_t first_block_bytes;
    struct efs_buffer messages, bodies; /* without NILs and continuations */
};

/* Free the header afterwards, also after a failure. */
int efs_h5_read_header(struct efs_h5_job *job, uint64_t address, struct efs_h5_header *h,
                       struct efs_error *err);
void efs_h5_free_header(struct efs_h5_header *h);

/* The first of the type, or NULL. */
const struct efs_h5_message *efs_h5_find_message(const struct efs_h5_header *h,
                                                 enum efs_h5_message_type type);
/* Overrun already if `m` is NULL or shared. */
struct efs_h5_cursor efs_h5_message_body(const struct efs_h5_header *h,
                                         const struct efs_h5_message *m);

/* As in the file. */
enum efs_h5_layout_class {
    EFS_H5_COMPACT,
    EFS_H5_CONTIGUOUS,
    EFS_H5_CHUNKED,
    EFS_H5_VIRTUAL,
};
enum efs_h5_chunk_index {
    EFS_H5_BTREE_1,
    EFS_H5_SINGLE_CHUNK,
    EFS_H5_IMPLICIT,
    EFS_H5_FIXED_ARRAY,
    EFS_H5_EXTENSIBLE_ARRAY,
    EFS_H5_BTREE_2,
};

struct efs_h5_layout {
    enum efs_h5_layout_class class;
    bool external;
    uint64_t address;       /* of the data, or of the chunk index */
    uint64_t stored_bytes;  /* of the data or a single filtered chunk; 0 if that is not told */
    const uint8_t *compact; /* in the header */
    enum efs_h5_chunk_index index;
    uint32_t filter_mask; /* of a single chunk */
    bool raw_edges;
    uint64_t element_bytes; /* in a chunk */
};

int efs_h5_parse_layout(const struct efs_h5_job *job, const struct efs_h5_header *h,
                        struct efs_h5_layout *out, struct efs_error *err);

#endif
