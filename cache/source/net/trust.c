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

static int add_place(struct efs_trust *trust, const char *path, bool is_directory,
                     struct efs_error *err)
{
    if (!path)
        return 0;
    char *absolute = efs_absolute_path(path);
    if (!absolute)
        return efs_fail_memory(err);
    for (unsigned i = 0; i < trust->count; i++) {
        if (strcmp(trust->places[i].path, absolute) == 0) {
            free(absolute);
            return 0;
        }
    }
    trust->places[trust->count].path = absolute;
    trust->places[trust->count++].is_directory = is_directory;
    return 0;
}

static int add_system_bundle(struct efs_trust *trust, struct efs_error *err)
{
    CURL *easy = curl_easy_init();
    char *path = NULL;
#if LIBCURL_VERSION_NUM >= 0x075400
    curl_easy_getinfo(easy, CURLINFO_CAINFO, &path);
#endif
    int rc = add_place(trust, path ?: "/etc/ssl/certs/ca-certificates.crt", false, err);
    curl_easy_cleanup(easy);
    return rc;
}

int efs_trust_init(struct efs_trust *trust, const char *file, struct efs_error *err)
{
    int rc = add_place(trust, file, false, err);
    rc = rc ?: add_place(trust, efs_environment("CURL_CA_BUNDLE"), false, err);
    rc = rc ?: add_place(trust, efs_environment("SSL_CERT_FILE"), false, err);
    if (rc == 0 && trust->count == 0)
        rc = add_system_bundle(trust, err);
    return rc ?: add_place(trust, efs_environment("SSL_CERT_DIR"), true, err);
}

void efs_trust_free(struct efs_trust *trust)
{
    for (unsigned i = 0; i < trust->count; i++)
        free(trust->places[i].path);
}

void efs_trust_apply(const struct efs_trust *trust, unsigned place, CURL *easy)
{
    const char *path = trust->places[place].path;
    curl_easy_setopt(easy, CURLOPT_CAINFO, trust->places[place].is_directory ? NULL : path);
    curl_easy_setopt(easy, CURLOPT_CAPATH, trust->places[place].is_directory ? path : NULL);
}
