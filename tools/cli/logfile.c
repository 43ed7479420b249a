/* Where the daemon's log goes. */
#include "tools/cli/logfile.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "cache/util/files.h"
#include "cache/util/log.h"
#include "tools/cli/cli.h"

#define ROTATE_BYTES ((off_t)EFS_MIB)

static char log_path[PATH_MAX];
static atomic_bool on_terminal = true;

/* Opened for each line, so that a mount with nothing to say leaves no file, and one that is deleted
 * comes back. */
static int open_log(void)
{
    return open(log_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0600);
}

static bool append_to_file(const char *line)
{
    struct stat status;
    char text[PATH_MAX + 2];
    if (lstat(log_path, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size >= ROTATE_BYTES) {
        snprintf(text, sizeof text, "%s.1", log_path);
        rename(log_path, text);
    }
    int fd = open_log();
    if (fd < 0)
        return false;
    time_t now = time(NULL);
    struct tm local;
    strftime(text, sizeof text, "%F %T", localtime_r(&now, &local));
    bool written = dprintf(fd, "%s %s\n", text, line) > 0;
    close(fd);
    return written;
}

static void write_line(const char *line, void *context)
{
    (void)context;
    bool kept = log_path[0] && append_to_file(line);
    if (on_terminal)
        efs_cli_say("%s", line);
    else if (!kept)
        syslog(LOG_DAEMON | LOG_WARNING, "%s", line);
}

int efs_logfile_open(const char *path, struct efs_error *err)
{
    efs_log_set_sink(write_line, NULL);
    if (!path)
        return 0;
    snprintf(log_path, sizeof log_path, "%s", path);
    int fd = open_log();
    if (fd < 0)
        return efs_fail(err, -errno, "cannot write the log %s: %m; choose another --log", path);
    close(fd);
    return 0;
}

static bool make_parent(char *path)
{
    char *slash = strrchr(path, '/');
    *slash = '\0';
    int rc = efs_make_directories(path);
    *slash = '/';
    return rc == 0;
}

void efs_logfile_open_default(const char *mountpoint)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    bool in_state = state && state[0] == '/';
    const char *base = in_state ? state : home;
    if (base && base[0] == '/') {
        int length = snprintf(log_path, sizeof log_path, "%s%s/epochfs/%.64s-%08x.log", base,
                              in_state ? "" : "/.local/state", strrchr(mountpoint, '/') + 1,
                              (unsigned)XXH3_64bits(mountpoint, strlen(mountpoint)));
        if ((size_t)length >= sizeof log_path || !make_parent(log_path))
            log_path[0] = '\0';
    }
    efs_log_set_sink(write_line, NULL);
}

void efs_logfile_leave_terminal(void)
{
    on_terminal = false;
}

const char *efs_logfile_path(void)
{
    return log_path[0] ? log_path : NULL;
}
