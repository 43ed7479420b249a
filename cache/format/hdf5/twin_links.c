/* Keeps the external links of a flat twin from leading out of the source. */
#include "cache/format/hdf5/twin_links.h"

#include <string.h>

#include "cache/format/hdf5/driver.h"

#define DEAD_END "/(not in the source)"

enum link_flags {
    NAME_LENGTH_IN_TWO_BYTES = 1,
    HAS_ORDER = 4,
    HAS_TYPE = 8,
    HAS_CHARACTER_SET = 16,
};

struct relinking {
    struct efs_h5_job *job;
    hid_t group;
    const char *path;
    struct efs_h5_rewrite *rewrite;
};

static char value[UINT16_MAX + 1]; /* of the latest link */

static bool read_link(hid_t group, const char *name, H5L_info_t *info)
{
    if (H5Lget_info(group, name, info, H5P_DEFAULT) < 0)
        return false;
    return (info->type != H5L_TYPE_SOFT && info->type != H5L_TYPE_EXTERNAL) ||
           (info->u.val_size <= sizeof value &&
            H5Lget_val(group, name, value, sizeof value, H5P_DEFAULT) >= 0);
}

/* Even on the way: the reader's kernel would follow a path out of the mount and back. */
static bool stays_below(const char *path, unsigned levels_above)
{
    int64_t depth = (int64_t)levels_above - 1;
    for (size_t length; depth >= 0 && *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && strncmp(path, "..", 2) == 0)
            depth--;
        else if (length > 1 || (length == 1 && path[0] != '.'))
            depth++;
    }
    return depth >= 0;
}

/* The file must be there, or libhdf5 would go on to try the reader's working directory. */
bool efs_h5_link_stays_inside(struct efs_h5_job *job, hid_t group, const char *name,
                              struct efs_error *why)
{
    H5L_info_t info;
    const char *file, *target;
    unsigned object;
    if (!read_link(group, name, &info) || info.type != H5L_TYPE_EXTERNAL ||
        H5Lunpack_elink_val(value, info.u.val_size, NULL, &file, &target) < 0) {
        efs_error_set(why, -ENOTSUP, "it is of an unknown kind");
        return false;
    }
    if (!stays_below(file, job->levels_above)) {
        efs_error_set(why, -EXDEV, "%s is outside the source; mount a directory that holds both",
                      file);
        return false;
    }
    return efs_h5_find_beside(job, group, file, &object, why) == 0;
}

static int add_link(void *context, const char *name, H5L_type_t type, uint64_t address)
{
    struct relinking *r = context;
    struct efs_error why;
    H5L_info_t info;
    if (!read_link(r->group, name, &info))
        return -EBADMSG;
    size_t value_bytes = type == H5L_TYPE_SOFT ? strlen(value) : info.u.val_size;
    if (type > H5L_TYPE_SOFT && !efs_h5_link_stays_inside(r->job, r->group, name, &why)) {
        efs_builder_note(r->job->builder, "link %s in %s leads nowhere: %s", name, r->path,
                         why.text);
        type = H5L_TYPE_SOFT;
        value_bytes = strlen(DEAD_END);
        memcpy(value, DEAD_END, sizeof DEAD_END);
    }
    uint8_t flags = NAME_LENGTH_IN_TWO_BYTES | HAS_TYPE | HAS_CHARACTER_SET |
                    (info.corder_valid ? HAS_ORDER : 0);
    struct efs_buffer body = EFS_H5_BUFFER;
    efs_buffer_append(&body, (uint8_t[]){1, flags, type}, 3);
    efs_h5_append_number(&body, info.corder, info.corder_valid ? 8 : 0);
    efs_h5_append_number(&body, info.cset, 1);
    efs_h5_append_number(&body, strlen(name), 2);
    efs_buffer_append(&body, name, strlen(name));
    if (type == H5L_TYPE_HARD) {
        efs_h5_append_number(&body, address, r->job->super.address_bytes);
    } else {
        efs_h5_append_number(&body, value_bytes, 2);
        efs_buffer_append(&body, value, value_bytes);
    }
    efs_h5_add_message(r->rewrite, EFS_H5_LINK, &body);
    return 0;
}

int efs_h5_rewrite_links(struct efs_h5_job *job, hid_t group, const char *path,
                         const struct efs_h5_header *h, struct efs_h5_rewrite *r)
{
    struct efs_h5_cursor c = efs_h5_message_body(h, efs_h5_find_message(h, EFS_H5_LINK_INFO));
    const uint8_t *settings = efs_h5_take_bytes(&c, 2);
    size_t order_bytes = settings && (settings[1] & 1) ? 8 : 0;
    if (!settings || !efs_h5_take_bytes(&c, order_bytes))
        return -EBADMSG;
    /* No heap, no index of names and no index of the order. */
    struct efs_buffer body = EFS_H5_BUFFER;
    efs_buffer_append(&body, settings, 2 + order_bytes);
    for (int i = 0; i < (settings[1] & 2 ? 3 : 2); i++)
        efs_h5_append_number(&body, EFS_H5_NOWHERE, job->super.address_bytes);
    efs_h5_begin_rewrite(r, h,
                         EFS_H5_TYPE_BIT(EFS_H5_LINK_INFO) | EFS_H5_TYPE_BIT(EFS_H5_LINK) |
                             EFS_H5_TYPE_BIT(EFS_H5_SYMBOL_TABLE));
    efs_h5_add_message(r, EFS_H5_LINK_INFO, &body);
    return efs_h5_each_link(job, group, add_link, &(struct relinking){job, group, path, r});
}
