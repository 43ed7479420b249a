/* Small jobs on local files. */
#include "cache/util/files.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int efs_make_directories(char *path)
{
    for (char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        char separator = *end;
        *end = '\0';
        int error = access(path, F_OK) == 0 || mkdir(path, 0700) == 0 ? 0 : errno;
        *end = separator;
        if (error != 0 && error != EEXIST)
            return -error;
    }
    return 0;
}
