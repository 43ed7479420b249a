/* Finds the certificate authorities that the environment names. */
#include "cache/source/net/trust.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *efs_environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *efs_absolute_path(const char *path)
{
    char *directory = *path == '/' ? NULL : getcwd(NULL, 0), *absolute;
    if (!directory)
        return strdup(path);
    if (asprintf(&absolute, "%s/%s", directory, path) < 0)
        absolute = NULL;
    free(directory);
    return absolute;
}

int efs_trust_init(struct efs_trust *trust, const char *file, struct efs_error *err)
{
    file = file ?: efs_environment("CURL_CA_BUNDLE") ?: efs_environment("SSL_CERT_FILE");
    const char *directory = efs_environment("SSL_CERT_DIR");
    *trust = (struct efs_trust){
        .file = file ? efs_absolute_path(file) : NULL,
        .directory = directory ? efs_absolute_path(directory) : NULL,
    };
    if ((file && !trust->file) || (directory && !trust->directory))
        return efs_fail_memory(err);
    if (!file) {
        CURL *easy = curl_easy_init();
        char *builtin = NULL;
#if LIBCURL_VERSION_NUM >= 0x075400
        curl_easy_getinfo(easy, CURLINFO_CAINFO, &builtin);
#endif
        trust->file = strdup(builtin ?: "/etc/ssl/certs/ca-certificates.crt");
        curl_easy_cleanup(easy);
    }
    return trust->file ? 0 : efs_fail_memory(err);
}

void efs_trust_free(struct efs_trust *trust)
{
    free(trust->file);
    free(trust->directory);
}

void efs_trust_apply(const struct efs_trust *trust, CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_CAINFO, trust->prefers_directory ? NULL : trust->file);
    curl_easy_setopt(easy, CURLOPT_CAPATH, trust->prefers_directory ? trust->directory : NULL);
}
