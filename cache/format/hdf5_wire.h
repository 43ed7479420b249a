/* What the daemon and the HDF5 program say to each other, over a stream socket.
 *
 * The daemon sends a request and the part's name or the view's parameters. From then on the job
 * speaks, and the daemon only answers, until the job gives its outcome. A daemon that cannot answer
 * hangs up, which ends the program. */
#ifndef EFS_FORMAT_HDF5_WIRE_H
#define EFS_FORMAT_HDF5_WIRE_H

#include "cache/util/base.h"

#define EFS_WIRE_VERSION 2
#define EFS_WIRE_DESCRIPTOR 3
#define EFS_WIRE_MAX_TEXT_BYTES (64 * EFS_KIB)
#define EFS_WIRE_MAX_READ_BYTES (128 * EFS_KIB)
#define EFS_WIRE_MAX_EXPECTED 256
#define EFS_WIRE_MAX_OBJECTS 65536

/* The program exits with this plus the signal that ended a job. */
#define EFS_WIRE_EXIT_SIGNAL 128
#define EFS_WIRE_EXIT_VERSION 3

struct efs_wire_request {
    uint32_t version;
    uint32_t decode; /* otherwise it indexes */
    uint32_t levels_above, text_bytes;
    uint32_t last_try, unused; /* there is no larger allowance to repeat it with */
    uint64_t container_bytes, allowance_bytes, spin_ms;
    uint64_t limit_bytes;    /* of an index */
    uint64_t offset, length; /* of a span */
};

enum efs_wire_kind {
    EFS_WIRE_READ,     /* answered with 0 and the bytes, or with -ERANGE */
    EFS_WIRE_EXPECT,   /* `length` ranges follow */
    EFS_WIRE_OPEN,     /* a path of `length` bytes follows; answered */
    EFS_WIRE_PROGRESS, /* `offset` of `length` */
    EFS_WIRE_RESULT,   /* the index or the span follows: `length` bytes */
    EFS_WIRE_FAILURE,  /* a text of `length` bytes follows; `offset` is an errno */
};

struct efs_wire_message {
    uint32_t kind, object;
    uint64_t offset, length;
};

struct efs_wire_answer {
    int32_t code;
    uint32_t object;
    uint64_t size_bytes;
};

/* The parameters of a view of EFS_CODEC_LIBRARY. */
struct efs_library_view {
    uint64_t address;     /* of the dataset's header */
    uint64_t chunk_bytes; /* decoded; 0 if it has no chunks */
    uint64_t slab_bytes;  /* of the view, for one step along the first axis of chunks */
    uint64_t slab_chunks; /* in such a step */
    uint32_t form;
    uint32_t copies; /* of the span, that the program holds at once */
};

#endif
