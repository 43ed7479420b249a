/* The FUSE side of file contents. */
#include "fs/data.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/util/clock.h"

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

static void answer_read(void *context, int result, const struct iovec *bytes, size_t count)
{
    struct read *read = context;
    if (result == 0) {
        fuse_reply_iov(read->request, bytes, (int)count);
    } else {
        if (result != -EINTR)
            remember_failure(read, -result);
        fuse_reply_err(read->request, -result);
    }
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
    efs_dataset_read(fs->dataset, efs_fs_node(fs, id), asked.offset, size, &caller);
}

/* Fails with -ENOENT for a file that the kernel has not been told of. */
static int push(void *context, struct efs_node *file, uint64_t offset, const struct iovec *bytes,
                size_t count)
{
    struct efs_fs *fs = context;
    int rc = 0;
    /* One at a time, because libfuse copies several buffers into one. */
    for (size_t i = 0; i < count && rc == 0; offset += bytes[i++].iov_len) {
        struct fuse_bufvec buffer = FUSE_BUFVEC_INIT(bytes[i].iov_len);
        buffer.buf[0].mem = bytes[i].iov_base;
        rc = fuse_lowlevel_notify_store(fs->session, efs_fs_id(file), (off_t)offset, &buffer,
                                        FUSE_BUF_NO_SPLICE);
    }
    return rc;
}

static void evict(void *context, struct efs_node *file, uint64_t offset, uint64_t length)
{
    struct efs_fs *fs = context;
    fuse_lowlevel_notify_inval_inode(fs->session, efs_fs_id(file), (off_t)offset, (off_t)length);
}

struct efs_page_cache efs_data_page_cache(struct efs_fs *fs)
{
    return (struct efs_page_cache){.push = push, .evict = evict, .context = fs};
}
