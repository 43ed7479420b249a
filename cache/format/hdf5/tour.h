/* Every link of a file, once: those nearest the root first, and each group's by name. */
#ifndef EFS_FORMAT_HDF5_TOUR_H
#define EFS_FORMAT_HDF5_TOUR_H

#include "cache/format/hdf5/node.h"
#include "cache/util/list.h"
#include "cache/util/table.h"

/* Paths lead from the root, whose own is "/". */
struct efs_h5_link {
    hid_t group;
    const char *name, *path;
    H5L_type_t type;
    const char *first_path; /* of a hard link's object, if that has been met before */
};

/* A negative result ends the tour. */
struct efs_h5_visitor {
    /* An object at its first hard link, and the root. */
    int (*object)(void *context, const struct efs_h5_node *node, const char *path);
    /* Any other link. */
    int (*link)(void *context, const struct efs_h5_link *link);
    /* An object that cannot be opened, or a group, visited before, that cannot be listed. */
    int (*damage)(void *context, const char *path, const char *cause);
};

/* The objects that a tour has met. Start from {.job = job}. */
struct efs_h5_tour {
    struct efs_h5_job *job;
    const struct efs_h5_visitor *visitor; /* may be NULL */
    void *context;

    bool started;
    int result;
    uint64_t links_done, links_known;
    struct efs_table by_address;
    struct efs_link groups, others; /* those that are still to be listed, and the rest */
};

/* Returns 0, -ENOMEM, -ECANCELED or a visitor's result. */
int efs_h5_tour_run(struct efs_h5_tour *tour);

/* The first path of the object at `address`, or NULL. Runs the tour if that has not been done. */
const char *efs_h5_tour_find(struct efs_h5_tour *tour, uint64_t address);

void efs_h5_tour_free(struct efs_h5_tour *tour);

#endif
