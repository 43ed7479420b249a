/* Walks the two kinds of B-tree, a level at a time. All nodes of a level are asked for at once, so
 * a tree costs a round trip for each level, where libhdf5 takes one for each node. */
#ifndef EFS_FORMAT_HDF5_BTREE_H
#define EFS_FORMAT_HDF5_BTREE_H

#include "cache/format/hdf5/raw.h"

struct efs_h5_walk {
    struct efs_h5_job *job;
    const char *what; /* the tree, for messages */
    /* Gets each record. In a tree of version 1, that is a key and then an address, and they come in
     * order. It must read no block. A negative result ends the walk. */
    int (*visit)(struct efs_h5_walk *walk, struct efs_h5_cursor record);
    struct efs_error *err;
};

/* `chunk_rank` is 0 for the tree of a group. */
int efs_h5_walk_btree_1(struct efs_h5_walk *walk, uint64_t address, unsigned chunk_rank);
int efs_h5_walk_btree_2(struct efs_h5_walk *walk, uint64_t address);

#endif
