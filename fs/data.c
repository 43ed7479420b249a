/* The FUSE side of file contents. */
#include "fs/data.h"

#include <limits.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/util/clock.h"
#include "fs/witness.h"

struct read {
    fuse_req_t request;
    fuse_ino_t id;
    pid_t reader;
    uint64_t offset, size;
};

/* The kernel answers a failed read by asking again, at once, for a single page of it. That repeat
 * gets the same error from here, or every timeout would be waited out twice. */
static struct {
    _Atomic uint64_t until_us; /* none is fresh after this */
    pthread_mutex_t lock;
    unsigned next;
    struct failure {
        struct read read;
        int error;
        uint64_t until_us;
    } recent[256];
} failures = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void remember_failure(const struct read *read, int error)
{
    uint64_t until_us = efs_now_us() + EFS_SECOND / 2;
    pthread_mutex_lock(&failures.lock);
    failures.recent[failures.next++ % EFS_COUNT(failures.recent)] =
        (struct failure){.read = *read, .error = error, .until_us = until_us};
    failures.until_us = until_us;
    pthread_mutex_unlock(&failures.lock);
}

/* The error of the read that this one repeats, or 0. */
static int repeated_failure(const struct read *read)
{
    uint64_t now_us = efs_now_us();
    if (now_us > failures.until_us || read->size > (uint64_t)getpagesize())
        return 0;
    int error = 0;
    pthread_mutex_lock(&failures.lock);
    for (size_t i = 0; i < EFS_COUNT(failures.recent) && !error; i++) {
        struct failure *f = &failures.recent[i];
        if (now_us <= f->until_us && f->read.id == read->id && f->read.reader == read->reader &&
            read->offset - f->read.offset < f->read.size) {
            error = f->error;
            f->until_us = 0;
        }
    }
    pthread_mutex_unlock(&failures.lock);
    return error;
}

/* A write takes IOV_MAX pieces, headers included. The caller frees the copy; NULL without memory.
 */
#define MAX_PIECES (IOV_MAX - 2)
static struct iovec join(const struct iovec *bytes, size_t count)
{
    struct iovec all = {0};
    for (size_t i = 0; i < count; i++)
        all.iov_len += bytes[i].iov_len;
    char *at = all.iov_base = malloc(all.iov_len);
    for (size_t i = 0; at && i < count; i++)
        at = mempcpy(at, bytes[i].iov_base, bytes[i].iov_len);
    return all;
}

static void answer_read(void *context, int result, const struct iovec *bytes, size_t count)
{
    struct read *read = context;
    struct iovec all = {0};
    if (result == 0 && count > MAX_PIECES) {
        all = join(bytes, count);
        bytes = &all;
        count = 1;
        result = all.iov_base ? 0 : -ENOMEM;
    }
    /* Where only some of the bytes are damaged, the single page may well be sound. */
    if (result < 0 && result != -EINTR && result != -EBADMSG)
        remember_failure(read, -result);
    if (result == 0)
        fuse_reply_iov(read->request, bytes, (int)count);
    else
        fuse_reply_err(read->request, efs_fs_errno(result));
    free(all.iov_base);
    free(read);
}

void efs_data_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                   struct fuse_file_info *file)
{
    struct efs_fs *fs = fuse_req_userdata(request);
    struct read asked = {request, id, fuse_req_ctx(request)->pid, (uint64_t)offset, size};
    (void)file;
    int error = repeated_failure(&asked);
    struct read *read = error ? NULL : malloc(sizeof *read);
    if (!read) {
        fuse_reply_err(request, error ? error : ENOMEM);
        return;
    }
    *read = asked;
    struct efs_caller caller = efs_fs_caller(request, answer_read, read);
    struct efs_item item = efs_fs_item(fs, id);
    uint64_t length = efs_min(size, efs_less(item.size_bytes, asked.offset));
    efs_witness_note(asked.reader, item, asked.offset, length);
    efs_dataset_read(fs->dataset, item.node, item.offset + asked.offset, length, &caller);
}

/* Fails with -ENOENT for a file that the kernel has not been told of. The message is written here
 * because libfuse would first copy its pieces into one, and pieces need not end with a page. */
static int push(void *context, struct efs_node *file, uint64_t offset, const struct iovec *bytes,
                size_t count)
{
    struct efs_fs *fs = context;
    struct efs_item item = efs_item_at(file, offset);
    struct iovec message[IOV_MAX], all = {0};
    if (count > MAX_PIECES) {
        all = join(bytes, count);
        if (!all.iov_base)
            return -ENOMEM;
        bytes = &all;
        count = 1;
    }
    struct fuse_notify_store_out store = {.nodeid = efs_fs_id(item),
                                          .offset = offset - item.offset};
    for (size_t i = 0; i < count; i++) {
        message[2 + i] = bytes[i];
        store.size += (uint32_t)bytes[i].iov_len;
    }
    struct fuse_out_header header = {.len = sizeof header + sizeof store + store.size,
                                     .error = FUSE_NOTIFY_STORE};
    message[0] = (struct iovec){&header, sizeof header};
    message[1] = (struct iovec){&store, sizeof store};
    int rc = writev(fuse_session_fd(fs->session), message, (int)count + 2) < 0 ? -errno : 0;
    free(all.iov_base);
    return rc;
}

static void evict(void *context, struct efs_node *file, uint64_t offset, uint64_t length)
{
    struct efs_fs *fs = context;
    struct efs_item item = efs_item_at(file, offset);
    fuse_lowlevel_notify_inval_inode(fs->session, efs_fs_id(item), (off_t)(offset - item.offset),
                                     (off_t)length);
}

struct efs_page_cache efs_data_page_cache(struct efs_fs *fs)
{
    return (struct efs_page_cache){.push = push, .evict = evict, .context = fs};
}
