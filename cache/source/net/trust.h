/* Which certificate authorities to trust. */
#ifndef EFS_SOURCE_NET_TRUST_H
#define EFS_SOURCE_NET_TRUST_H

#include <curl/curl.h>

#include "cache/util/error.h"

/* libcurl takes one bundle, and if given a directory too it parses that bundle anew for every
 * connection, some 35 ms each. So it gets one place at a time, and the next if that one rejects a
 * server. */
struct efs_trust {
    struct {
        char *path; /* absolute */
        bool is_directory;
    } places[4];
    unsigned count;
};

/* Takes `file`, which may be NULL, CURL_CA_BUNDLE and SSL_CERT_FILE, or without any of them the
 * system's bundle; then SSL_CERT_DIR. Start from zero, and free it after a failure too. */
int efs_trust_init(struct efs_trust *trust, const char *file, struct efs_error *err);
void efs_trust_free(struct efs_trust *trust);

void efs_trust_apply(const struct efs_trust *trust, unsigned place, CURL *easy);

/* The variable's value, or NULL if it is unset or empty. */
const char *efs_environment(const char *name);

/* `path` as seen from the present directory, which a daemon leaves. The caller frees it. */
char *efs_absolute_path(const char *path);

#endif
