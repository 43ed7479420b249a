/* The file driver through which libhdf5 reads.
 *
 * libhdf5 opens external links and virtual sources with the driver of the file that names them,
 * trying the name in several directories. The container is given an absolute name in a directory
 * that does not exist, so only the try beside the naming file begins with that directory. */
#include "cache/format/hdf5/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/raw.h"

#define DIRECTORY "/dev/null/source/"
#define CONTAINER DIRECTORY "\n"
#define MAX_NAME_BYTES 8192

struct file {
    H5FD_t public;
    unsigned object;
    uint64_t size_bytes, allocated_bytes;
};

static struct efs_h5_job *current;
static hid_t access_list;
static const char cut_text[] = "the file is cut short";

static H5FD_t *open_file(const char *name, unsigned flags, hid_t access, haddr_t most)
{
    (void)access;
    (void)most;
    /* Of a cut container, what is there stays readable, and reads of the rest fail. */
    struct file found = {.size_bytes =
                             efs_max(current->reader->size_bytes, current->super.end_bytes)};
    if ((flags & H5F_ACC_RDWR) || strncmp(name, DIRECTORY, strlen(DIRECTORY)) != 0)
        return NULL;
    if (strcmp(name, CONTAINER) != 0 &&
        current->reader->open(current->reader, name + strlen(DIRECTORY), &found.object,
                              &found.size_bytes, NULL) < 0)
        return NULL;
    struct file *file = malloc(sizeof *file);
    if (file)
        *file = found;
    return (H5FD_t *)file;
}

static herr_t close_file(H5FD_t *file)
{
    free(file);
    return 0;
}

static int compare_files(const H5FD_t *a, const H5FD_t *b)
{
    return (int)((const struct file *)a)->object - (int)((const struct file *)b)->object;
}

static herr_t query_features(const H5FD_t *file, unsigned long *flags)
{
    (void)file;
    *flags = 0;
    return 0;
}

static haddr_t get_allocated(const H5FD_t *file, H5FD_mem_t type)
{
    (void)type;
    return ((const struct file *)file)->allocated_bytes;
}

static herr_t set_allocated(H5FD_t *file, H5FD_mem_t type, haddr_t address)
{
    (void)type;
    ((struct file *)file)->allocated_bytes = address;
    return 0;
}

static haddr_t get_size(const H5FD_t *file, H5FD_mem_t type)
{
    (void)type;
    return ((const struct file *)file)->size_bytes;
}

static herr_t read_file(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t address,
                        size_t length, void *into)
{
    (void)type;
    (void)transfer;
    struct efs_reader *reader = current->reader;
    if (reader->read(reader, ((struct file *)file)->object, address, length, into, NULL) == 0)
        return 0;
    H5Epush2(H5E_DEFAULT, __FILE__, __func__, __LINE__, H5E_ERR_CLS, H5E_VFL, H5E_READERROR, "%s",
             cut_text);
    return -1;
}

static herr_t refuse_write(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t address,
                           size_t length, const void *bytes)
{
    (void)file, (void)type, (void)transfer, (void)address, (void)length, (void)bytes;
    return -1;
}

bool efs_h5_set_up_library(void)
{
    static const H5FD_class_t driver = {
#ifdef H5FD_CLASS_VERSION
        .version = H5FD_CLASS_VERSION,
        .value = 300, /* from the range for private use */
#endif
        .name = "epochfs",
        .maxaddr = INT64_MAX,
        .fc_degree = H5F_CLOSE_WEAK,
        .open = open_file,
        .close = close_file,
        .cmp = compare_files,
        .query = query_features,
        .get_eoa = get_allocated,
        .set_eoa = set_allocated,
        .get_eof = get_size,
        .read = read_file,
        .write = refuse_write,
        .fl_map = H5FD_FLMAP_DICHOTOMY,
    };
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    access_list = H5Pcreate(H5P_FILE_ACCESS);
    return H5Pset_driver(access_list, H5FDregister(&driver), NULL) >= 0;
}

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *error, void *cause)
{
    if (depth == 0 && error->desc)
        snprintf(cause, sizeof((struct efs_error *)NULL)->text, "%.200s", error->desc);
    return 0;
}

const char *efs_h5_cause(void)
{
    static struct efs_error cause = {.text = "libhdf5 gives no cause"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, cause.text);
    return cause.text;
}

int efs_h5_library_failure(struct efs_error *err)
{
    const char *cause = efs_h5_cause();
    if (strstr(cause, "allocation failed"))
        return efs_h5_no_memory(err);
    return efs_fail(err, -EBADMSG, "libhdf5 cannot read it: %s; %s" EFS_H5_REMEDY, cause,
                    strstr(cause, "version number") ? "build epochfs with a newer libhdf5, " : "");
}

/* With one, the headers and indexes that we read ourselves are stale or missing. */
static int refuse_cache_image(hid_t file, struct efs_error *err)
{
    haddr_t address;
    hsize_t bytes = 0;
    H5Fget_mdc_image_info(file, &address, &bytes);
    if (bytes == 0)
        return 0;
    return efs_fail(err, -ENOTSUP, "it keeps its headers in a cache image; run `h5clear -m` on it");
}

int efs_h5_open_container(struct efs_h5_job *job, struct efs_error *err)
{
    current = job;
    job->object = EFS_CONTAINER_OBJECT;
    job->size_bytes = job->reader->size_bytes;
    int rc = efs_h5_read_superblock(job, err);
    if (rc < 0)
        return rc;
    H5O_info_t root;
    job->file = H5Fopen(CONTAINER, H5F_ACC_RDONLY, access_list);
    if (job->file >= 0 && H5Oget_info2(job->file, &root, H5O_INFO_BASIC) >= 0) {
        job->file_number = root.fileno;
        return refuse_cache_image(job->file, err);
    }
    const char *cause = efs_h5_cause();
    if (strstr(cause, "already open"))
        return efs_fail(err, -EBADMSG,
                        "it is marked as being written; close it, or run `h5clear -s` on it");
    return efs_fail(err, -EBADMSG, "libhdf5 cannot open it: %s; " EFS_H5_REMEDY,
                    job->super.end_bytes > job->reader->size_bytes ? cut_text : cause);
}

int efs_h5_enter_file(const struct efs_h5_job *job, hid_t holder, struct efs_h5_job *inside,
                      struct efs_error *err)
{
    H5O_info_t info;
    char path[MAX_NAME_BYTES];
    *inside = *job;
    if (H5Oget_info2(holder, &info, H5O_INFO_BASIC) < 0)
        return efs_h5_library_failure(err);
    if (info.fileno == job->file_number)
        return 0;
    ssize_t length = H5Fget_name(holder, path, sizeof path);
    if (length < (ssize_t)strlen(DIRECTORY) || length >= MAX_NAME_BYTES)
        return efs_fail(err, -EBADMSG, "its file has too long a name; rename it");
    inside->file = holder;
    inside->file_number = info.fileno;
    int rc = job->reader->open(job->reader, path + strlen(DIRECTORY), &inside->object,
                               &inside->size_bytes, err);
    return rc < 0 ? rc : efs_h5_read_superblock(inside, err);
}

/* `path` has room for MAX_NAME_BYTES. */
static int locate(struct efs_h5_job *job, hid_t holder, const char *name, char *path,
                  unsigned *object, struct efs_error *err)
{
    uint64_t size_bytes;
    if (name[0] == '/')
        return job->reader->open(job->reader, name, object, &size_bytes, err);
    ssize_t length = H5Fget_name(holder, path, MAX_NAME_BYTES);
    if (length < (ssize_t)strlen(DIRECTORY) || length + strlen(name) >= MAX_NAME_BYTES)
        return efs_fail(err, -ENOENT, "%s is too long a name; rename it", name);
    memcpy(strrchr(path, '/') + 1, name, strlen(name) + 1);
    return job->reader->open(job->reader, path + strlen(DIRECTORY), object, &size_bytes, err);
}

int efs_h5_find_beside(struct efs_h5_job *job, hid_t holder, const char *name, unsigned *object,
                       struct efs_error *err)
{
    char path[MAX_NAME_BYTES];
    return locate(job, holder, name, path, object, err);
}

int efs_h5_open_beside(struct efs_h5_job *job, hid_t holder, const char *name, hid_t *file,
                       struct efs_error *err)
{
    char path[MAX_NAME_BYTES];
    unsigned object;
    int rc = locate(job, holder, name, path, &object, err);
    if (rc < 0)
        return rc;
    *file = H5Fopen(path, H5F_ACC_RDONLY, access_list);
    if (*file < 0)
        return efs_fail(err, -EBADMSG, "%s cannot be opened: %s; " EFS_H5_REMEDY, name,
                        efs_h5_cause());
    return 0;
}
