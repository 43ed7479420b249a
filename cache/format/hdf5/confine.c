/* What the kernel keeps a job from doing. */
#include "cache/format/hdf5/confine.h"

#include <signal.h>
#include <sys/resource.h>

/* For the program's own data and libhdf5's cache of metadata. */
#define LIBRARY_BYTES (96 * EFS_MIB)

/* A sanitizer maps terabytes, and opens a file for its report. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

static void allow_files(bool allowed)
{
    struct rlimit files;
    if (SANITIZED || getrlimit(RLIMIT_NOFILE, &files) != 0)
        return;
    files.rlim_cur = allowed ? files.rlim_max : 0;
    setrlimit(RLIMIT_NOFILE, &files);
}

void efs_h5_confine(uint64_t memory_bytes)
{
    rlim_t most = memory_bytes + LIBRARY_BYTES;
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
