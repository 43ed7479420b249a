/* Guarded pushes. */
#include "fs/overlay/pushes.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fs/overlay/known.h"

#define STAGE_BYTES (256 * EFS_KIB)

int efs_pushes_open(struct efs_overlay *o)
{
    char *stage =
        mmap(NULL, STAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stage == MAP_FAILED)
        return -ENOMEM;
    o->push.stage = stage;
    return 0;
}

void efs_pushes_close(struct efs_overlay *o)
{
    if (o->push.stage)
        munmap(o->push.stage, STAGE_BYTES);
}

static void cancel(struct efs_push *push)
{
    if (!push->cancelled)
        mprotect(push->stage, STAGE_BYTES, PROT_NONE);
    push->cancelled = true;
}

void efs_pushes_note_read(struct efs_overlay *o, fuse_ino_t id, uint64_t offset, uint64_t end)
{
    struct efs_known *known = efs_known_find(o, id);
    if (known)
        efs_known_give(known, efs_fs_item(o->fs, id).size_bytes, offset, end);
    if (o->push.id == id && offset < o->push.end && o->push.offset < end)
        cancel(&o->push);
}

void efs_pushes_stop(struct efs_overlay *o, fuse_ino_t id)
{
    struct efs_known *known = efs_known_find(o, id);
    if (known)
        known->takes_no_push = true;
    if (o->push.id == id)
        cancel(&o->push);
}

int efs_pushes_await_end(struct efs_overlay *o, struct efs_op *op)
{
    efs_pushes_stop(o, op->id);
    return o->push.id == op->id ? efs_op_queue(op, &o->push.waiting) : 0;
}

static struct efs_known *receiver(const struct efs_overlay *o, fuse_ino_t id)
{
    struct efs_known *known = efs_known_find(o, id);
    return known && !known->takes_no_push && !efs_inode_find(o, id) ? known : NULL;
}

/* Claims the first run of pages from `offset` to `end` that the kernel has never had. */
static bool begin(struct efs_overlay *o, fuse_ino_t id, uint64_t offset, uint64_t end)
{
    uint64_t page_bytes = (uint64_t)getpagesize();
    pthread_mutex_lock(&o->lock);
    const struct efs_known *known = receiver(o, id);
    while (known && offset < end && efs_known_has(known, offset))
        offset += page_bytes;
    uint64_t stop = offset;
    while (known && stop < end && !efs_known_has(known, stop))
        stop += page_bytes;
    if (stop > offset) {
        o->push.id = id;
        o->push.offset = offset;
        o->push.end = efs_min(stop, end);
    }
    pthread_mutex_unlock(&o->lock);
    return stop > offset;
}

static void finish(struct efs_overlay *o, uint64_t size_bytes, int result)
{
    struct efs_push *push = &o->push;
    pthread_mutex_lock(&o->lock);
    struct efs_known *known = efs_known_find(o, push->id);
    if (known && result != -ENOENT)
        efs_known_give(known, size_bytes, push->offset, push->end);
    if (push->cancelled)
        mprotect(push->stage, STAGE_BYTES, PROT_READ | PROT_WRITE);
    push->cancelled = false;
    push->id = 0;
    while (!efs_list_empty(&push->waiting))
        efs_op_resume(o, efs_op_of(push->waiting.next), 0);
    pthread_mutex_unlock(&o->lock);
}

/* The stage holds the item's bytes from `offset` to `end`. Returns 0 if all have been pushed. */
static int push_stage(struct efs_overlay *o, struct efs_item item, uint64_t offset, uint64_t end)
{
    const struct efs_push *push = &o->push;
    uint64_t pushed_bytes = 0;
    for (uint64_t at = offset; begin(o, efs_fs_id(item), at, end); at = push->end) {
        struct iovec run = {push->stage + (push->offset - offset), push->end - push->offset};
        int rc = o->page_cache.push(o->page_cache.context, item.node, item.offset + push->offset,
                                    &run, 1);
        finish(o, item.size_bytes, rc);
        if (rc < 0)
            return rc;
        pushed_bytes += run.iov_len;
    }
    return pushed_bytes == end - offset ? 0 : -EBUSY;
}

static bool may_push(struct efs_overlay *o, struct efs_item item)
{
    pthread_mutex_lock(&o->lock);
    bool may = receiver(o, efs_fs_id(item));
    pthread_mutex_unlock(&o->lock);
    return may;
}

static int guarded_push(void *context, struct efs_node *file, uint64_t offset,
                        const struct iovec *bytes, size_t count)
{
    struct efs_overlay *o = context;
    struct efs_item item = efs_item_at(file, offset);
    offset -= item.offset;
    if (offset % (uint64_t)getpagesize() != 0 || !may_push(o, item))
        return -ENOENT;
    int rc = 0;
    pthread_mutex_lock(&o->push.turn);
    for (size_t piece = 0, taken = 0; piece < count;) {
        size_t staged = 0;
        while (piece < count && staged < STAGE_BYTES) {
            size_t length = efs_min(bytes[piece].iov_len - taken, STAGE_BYTES - staged);
            memcpy(o->push.stage + staged, (const char *)bytes[piece].iov_base + taken, length);
            staged += length;
            if ((taken += length) == bytes[piece].iov_len) {
                piece++;
                taken = 0;
            }
        }
        int result = push_stage(o, item, offset, offset + staged);
        rc = rc < 0 ? rc : result;
        offset += staged;
    }
    pthread_mutex_unlock(&o->push.turn);
    return rc;
}

static void guarded_evict(void *context, struct efs_node *file, uint64_t offset, uint64_t length)
{
    struct efs_overlay *o = context;
    if (may_push(o, efs_item_at(file, offset)))
        o->page_cache.evict(o->page_cache.context, file, offset, length);
}

struct efs_page_cache efs_pushes_page_cache(struct efs_overlay *o)
{
    return (struct efs_page_cache){.push = guarded_push, .evict = guarded_evict, .context = o};
}
