/* S3's XML replies: a page of a listing, and an error. Pure. */
#ifndef EFS_SOURCE_S3_XML_H
#define EFS_SOURCE_S3_XML_H

#include "cache/source/object.h"
#include "cache/util/buffer.h"
#include "cache/util/error.h"

/* A whole key or common prefix, decoded. It may hold NULs, and has one after it. */
struct efs_s3_key {
    const char *bytes;
    size_t length;
};

struct efs_s3_item {
    struct efs_s3_key key;
    struct efs_object_info info;
    size_t key_at;
    bool is_prefix;
};

/* Start from zero. */
struct efs_s3_page {
    struct efs_s3_item *items; /* in the reply's order */
    size_t count, capacity;
    struct efs_buffer keys;
    bool is_truncated;
    bool is_version_1;        /* the server took no notice of list-type=2 */
    struct efs_buffer resume; /* the continuation token, or in version 1 the marker; may be empty */
};

/* Fails with -EBADMSG if the XML is malformed or cut, which another try may cure, and with -EIO if
 * it is not a listing at all. Free the page after a failure too. */
int efs_s3_page_parse(const char *text, size_t length, struct efs_s3_page *page,
                      struct efs_error *err);
void efs_s3_page_free(struct efs_s3_page *page);

/* Empty strings for what the body does not give. */
struct efs_s3_fault {
    char code[64], region[64], message[200];
};

struct efs_s3_fault efs_s3_fault_parse(const char *text, size_t length);

/* Byte order, as memcmp(). */
int efs_s3_key_compare(struct efs_s3_key a, struct efs_s3_key b);

#endif
