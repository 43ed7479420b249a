/* What the kernel keeps a job from doing. */
#include "cache/format/hdf5/confine.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "cache/format/hdf5/daemon.h"

/* A sanitizer maps terabytes, and opens a file for its report. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

/* The largest request that a sound file may be the cause of. 0 until the job is confined. */
static uint64_t plausible_bytes;

#if !SANITIZED
/* libhdf5 takes a failed allocation for damage or for a missing source, and goes on. That would
 * leave a lasting fault in an index, or fill values. So these stand in front of glibc's allocator,
 * and only a size that damage must have made up is refused in the usual way. */
void *glibc_malloc(size_t bytes) __asm__("__libc_malloc");
void *glibc_calloc(size_t count, size_t bytes) __asm__("__libc_calloc");
void *glibc_realloc(void *memory, size_t bytes) __asm__("__libc_realloc");
void *glibc_memalign(size_t alignment, size_t bytes) __asm__("__libc_memalign");

static void *granted(void *memory, size_t bytes)
{
    if (!memory && bytes > 0 && bytes <= plausible_bytes)
        efs_h5_end_for_memory();
    return memory;
}

void *malloc(size_t size)
{
    return granted(glibc_malloc(size), size);
}

void *calloc(size_t nmemb, size_t size)
{
    return granted(glibc_calloc(nmemb, size), nmemb * size);
}

void *realloc(void *ptr, size_t size)
{
    return granted(glibc_realloc(ptr, size), size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr = granted(glibc_memalign(alignment, size), size);
    return *memptr ? 0 : ENOMEM;
}
#endif

static void allow_files(bool allowed)
{
    struct rlimit files;
    if (SANITIZED || getrlimit(RLIMIT_NOFILE, &files) != 0)
        return;
    files.rlim_cur = allowed ? files.rlim_max : 0;
    setrlimit(RLIMIT_NOFILE, &files);
}

void efs_h5_confine(const struct efs_wire_request *request)
{
    rlim_t most = request->allowance_bytes;
    plausible_bytes = request->last_try ? efs_max(most, request->container_bytes) : UINT64_MAX;
    if (!SANITIZED)
        setrlimit(RLIMIT_DATA, &(struct rlimit){most, most});
    /* A bad file may well crash libhdf5. That is an outcome, and nothing for a sanitizer. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE};
    for (size_t i = 0; i < EFS_COUNT(faults); i++)
        signal(faults[i], SIG_DFL);
    allow_files(false);
}

bool efs_h5_load_filter(H5Z_filter_t filter)
{
    allow_files(true);
    bool available = H5Zfilter_avail(filter) > 0;
    allow_files(false);
    return available;
}

#ifdef __SANITIZE_ADDRESS__
const char *__asan_default_options(void);
const char *__asan_default_suppressions(void);

const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1";
}

const char *__asan_default_suppressions(void)
{
    return "interceptor_via_fun:H5*\ninterceptor_via_lib:libhdf5*\n";
}
#endif
