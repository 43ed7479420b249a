/* Credentials, region and endpoint, from where AWS's own tools look for them. */
#ifndef EFS_SOURCE_S3_SETTINGS_H
#define EFS_SOURCE_S3_SETTINGS_H

#include "cache/util/error.h"

#define EFS_REGION_SIZE 64

/* All NULL for anonymous access; `token` may be NULL alone. Printable ASCII without spaces. */
struct efs_s3_keys {
    char *id, *secret, *token;
};

/* Start from zero. Owns its strings. */
struct efs_s3_settings {
    struct efs_s3_keys keys;
    char region[EFS_REGION_SIZE];
    char *endpoint, *ca_file;    /* or NULL */
    const char *endpoint_origin; /* which option or variable gave it */
    bool keys_are_from_environment;
    char *profile, *credentials_path, *config_path;
};

/* Reads the environment and the profile files. `endpoint` is --endpoint, or NULL. Free the settings
 * after a failure too. */
int efs_s3_settings_load(struct efs_s3_settings *settings, const char *endpoint,
                         struct efs_error *err);

/* Reads the profile's keys again. True if there are new ones; else the old ones stay. */
bool efs_s3_settings_reload_keys(struct efs_s3_settings *settings);

void efs_s3_settings_free(struct efs_s3_settings *settings);

/* Sets the region, unless `region` could not be part of a host name. */
bool efs_s3_settings_set_region(struct efs_s3_settings *settings, const char *region);

#endif
