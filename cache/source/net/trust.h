/* Which certificate authorities to trust. */
#ifndef EFS_SOURCE_NET_TRUST_H
#define EFS_SOURCE_NET_TRUST_H

#include <curl/curl.h>

#include "cache/util/error.h"

/* Given both a bundle and a directory, libcurl parses the bundle anew for every connection, some
 * 35 ms each. So it gets one at a time, and the other when that one rejects a server. */
struct efs_trust {
    char *file, *directory; /* absolute; `directory` may be NULL */
    bool prefers_directory;
};

/* `file` may be NULL, for CURL_CA_BUNDLE or else SSL_CERT_FILE. Reads SSL_CERT_DIR too. */
int efs_trust_init(struct efs_trust *trust, const char *file, struct efs_error *err);
void efs_trust_free(struct efs_trust *trust);

void efs_trust_apply(const struct efs_trust *trust, CURL *easy);

/* The variable's value, or NULL if it is unset or empty. */
const char *efs_environment(const char *name);

/* `path` as seen from the present directory, which a daemon leaves. The caller frees it. */
char *efs_absolute_path(const char *path);

#endif
