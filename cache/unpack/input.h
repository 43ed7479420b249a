/* The reader that a format is given. Call these under no lock, on a thread that may wait. */
#ifndef EFS_UNPACK_INPUT_H
#define EFS_UNPACK_INPUT_H

#include "cache/unpack/workshop.h"

enum efs_input_use {
    EFS_INPUT_INDEX,  /* through the cache; the bytes will be wanted again */
    EFS_INPUT_DECODE, /* through the cache; memory need not keep them */
    EFS_INPUT_DIRECT, /* from the source, since the cache gets what they are decoded to */
};

struct efs_input {
    /* Set by the caller. */
    struct efs_workshop *workshop;
    struct efs_container *container;
    enum efs_input_use use;
    bool urgent;

    struct efs_reader reader;
    bool looked_elsewhere; /* so the result does not follow from the container's version alone */

    struct efs_buffer others; /* the objects from number 1 on */
    uint64_t next_word_us;
    /* Guarded by the monitor. */
    struct efs_buffer hints;
    size_t hints_taken;
    struct efs_link fetching;
    bool is_pumping;
};

/* Also makes sure of the container's size and version. End it even if that fails. */
int efs_input_begin(struct efs_input *in, struct efs_error *err);
void efs_input_end(struct efs_input *in);

/* Waits until the catalog knows the node. */
int efs_input_await(struct efs_workshop *w, struct efs_node *node, struct efs_error *err);

/* Puts the container's path before the error's text, and returns its code. */
int efs_input_blame(const struct efs_container *container, struct efs_error *err);

#endif
