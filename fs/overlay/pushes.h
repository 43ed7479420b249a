/* Keeps pushes of the source's bytes off pages that a program may have changed.
 *
 * A push overwrites whatever the page holds, and the kernel changes a page before it tells us:
 *
 * - A store through a shared mapping is not announced at all. But it needs a page that we have
 *   given, so a page is pushed only if it has been neither read nor pushed while the kernel has
 *   held the file. A READ that meets a push under way cancels it.
 * - A write() needs no such page, but first asks for the attribute "security.capability", so as to
 *   drop it. That ends the pushes to the file, as does any other sign of a change.
 *
 * A push may be waiting for a page that a READ or WRITE has locked, so those two never wait for it.
 * It is cancelled by making its bytes unreadable: the kernel takes each page of them only once it
 * has locked the page that they are for. */
#ifndef EFS_OVERLAY_PUSHES_H
#define EFS_OVERLAY_PUSHES_H

#include "fs/overlay/op.h"

/* Without the lock. Opening returns 0 or -ENOMEM. */
int efs_pushes_open(struct efs_overlay *o);
void efs_pushes_close(struct efs_overlay *o);
struct efs_page_cache efs_pushes_page_cache(struct efs_overlay *o);

/* Before a READ is answered with the source's bytes. */
void efs_pushes_note_read(struct efs_overlay *o, fuse_ino_t id, uint64_t offset, uint64_t end);

/* No more bytes are pushed to the file while the kernel holds it, nor ever if it has an inode. */
void efs_pushes_stop(struct efs_overlay *o, fuse_ino_t id);

/* The same for the op's file, but also waits for a push under way to return, since even a
 * cancelled one may set the file's size. Returns 0, or what the attempt is to return. */
int efs_pushes_await_end(struct efs_overlay *o, struct efs_op *op);

#endif
