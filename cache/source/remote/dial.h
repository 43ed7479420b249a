/* Opens connections before a job needs them, so that its first batch pays for no handshake. */
#ifndef EFS_SOURCE_REMOTE_DIAL_H
#define EFS_SOURCE_REMOTE_DIAL_H

#include "cache/source/source.h"

/* The `prepare` of a remote source. */
void efs_dial_ahead(struct efs_source *source);

#endif
