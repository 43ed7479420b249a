/* What the threads that look inside containers share. Unlike the rest of the cache they wait for
 * their bytes, so that a format can be written as a plain loop. */
#ifndef EFS_UNPACK_WORKSHOP_H
#define EFS_UNPACK_WORKSHOP_H

#include "cache/fetch/fetcher.h"

struct efs_workshop {
    struct efs_fetcher *fetcher;
    struct efs_formats *formats;
    uint64_t memory_bytes;
    bool is_one_file; /* as the source says, which is closed before these threads end */
    /* Set under the monitor, in the section that ends its settling. From then on nothing may be
     * asked of the fetcher or the source, since no answer would come. */
    atomic_bool stopping;
    uint64_t expected_bytes; /* on their way for formats' hints; guarded by the monitor */
    _Atomic uint64_t indexes_built, indexes_loaded, bytes_decoded;
};

#define efs_fail_closing(err) efs_fail((err), -ECANCELED, "the dataset is closing")

#endif
