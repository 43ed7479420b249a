/* A request to the overlay, which is tried, and tried again after whatever it had to wait for. */
#ifndef EFS_OVERLAY_OP_H
#define EFS_OVERLAY_OP_H

#include "fs/overlay/state.h"

/* Results beside 0 and the negative errnos. */
enum {
    EFS_OP_ANSWERED = 1,
    EFS_OP_WAITS,
};

struct efs_op {
    fuse_req_t request;
    /* Under the lock. Returns an errno or 0 to be answered with, or one of the results above. It
     * changes nothing visible before it has all that it may wait for. */
    int (*attempt)(struct efs_overlay *o, struct efs_op *op);

    /* The request's arguments. */
    fuse_ino_t id, other_id;
    const char *name, *other_name, *data;
    size_t size; /* of `data`, if there is any */
    off_t offset;
    unsigned flags;
    struct stat attributes;
    /* Of pages changed through a mapping. The request names whoever happened to flush them, who may
     * be dying, and the kernel does not send them again if it fails. */
    bool is_writeback;

    /* Set by an attempt that waits: one of these two says for what. */
    struct efs_node *unknown;
    struct efs_link *queue;
    enum efs_interest interest;

    bool resumed;
    int failure;
    struct efs_task task;
};

static inline struct efs_overlay *efs_op_overlay(fuse_req_t request)
{
    return ((struct efs_fs *)fuse_req_userdata(request))->overlay;
}

/* The thread whose interruption ends the op, or 0. */
static inline uint32_t efs_op_caller(const struct efs_op *op)
{
    return op->is_writeback ? 0 : (uint32_t)fuse_req_ctx(op->request)->pid;
}

/* Without the lock. The op and what it points to are copied if it has to wait. */
void efs_op_start(struct efs_op *op);

/* The same for an op that changes something, which other users may not. */
void efs_op_start_change(struct efs_op *op);

/* An attempt returns one of these to wait: for the dataset to learn about a node, in a queue, or
 * only for a thread that takes no requests. */
int efs_op_learn(struct efs_op *op, struct efs_node *node, enum efs_interest interest);
int efs_op_queue(struct efs_op *op, struct efs_link *queue);
int efs_op_step_aside(void);

/* Takes an op from its queue, and has it tried again, or failed if `failure` is negative. */
void efs_op_resume(struct efs_overlay *o, struct efs_op *op, int failure);

static inline struct efs_op *efs_op_of(struct efs_link *link)
{
    return efs_container(link, struct efs_op, task.link);
}

/* The loaded directory of that id. Returns 0, or what the attempt is to return. */
int efs_op_directory(struct efs_overlay *o, struct efs_op *op, fuse_ino_t id,
                     struct efs_inode **out);

#endif
