/* Writing to a sink. */
#ifndef EFS_FORMAT_SINK_H
#define EFS_FORMAT_SINK_H

#include <string.h>

#include "cache/format/format.h"

/* Puts the view's bytes from `offset`, as far as they lie in the job's span. */
static inline void efs_sink_write(const struct efs_decoding *job, uint64_t offset,
                                  const void *bytes, uint64_t length)
{
    uint64_t end = efs_min(offset + length, job->offset + job->length), room;
    for (uint64_t at = efs_max(offset, job->offset); at < end; at += room) {
        uint8_t *place = job->sink->place(job->sink, at, &room);
        if (place)
            memcpy(place, (const uint8_t *)bytes + (at - offset), efs_min(room, end - at));
    }
}

#endif
