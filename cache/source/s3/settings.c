/* Combines the AWS_* variables with the profile files. */
#include "cache/source/s3/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/source/net/trust.h"
#include "cache/source/s3/profile.h"

#define MAX_KEY_BYTES (32 * EFS_KIB)

struct profiles {
    struct efs_profile credentials, config;
};

static void free_keys(struct efs_s3_keys *keys)
{
    free(keys->id);
    free(keys->secret);
    free(keys->token);
    *keys = (struct efs_s3_keys){0};
}

/* Copies without the blanks around it, such as the CR that a file of variables leaves. */
static int copy_trimmed(char **out, const char *text, struct efs_error *err)
{
    if (!text)
        return 0;
    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    *out = length ? strndup(text, length) : NULL;
    return *out || !length ? 0 : efs_fail_memory(err);
}

static bool fits_a_header(const char *text)
{
    size_t length = 0;
    while (text && text[length] > ' ' && text[length] < 0x7f)
        length++;
    return !text || (!text[length] && length <= MAX_KEY_BYTES);
}

static int set_keys(struct efs_s3_keys *keys, const char *id, const char *secret, const char *token,
                    const char *origin, struct efs_error *err)
{
    if (copy_trimmed(&keys->id, id, err) < 0 || copy_trimmed(&keys->secret, secret, err) < 0 ||
        copy_trimmed(&keys->token, token, err) < 0)
        return -ENOMEM;
    if (!keys->id || !keys->secret)
        return efs_fail(err, -EACCES,
                        "%s has only half of a key; set both AWS_ACCESS_KEY_ID and "
                        "AWS_SECRET_ACCESS_KEY there, or neither",
                        origin);
    if (!fits_a_header(keys->id) || !fits_a_header(keys->token))
        return efs_fail(err, -EACCES,
                        "the access key id or session token in %s is too long or holds a space or "
                        "an odd character; copy it again",
                        origin);
    return 0;
}

static const char *lookup(const struct profiles *p, enum efs_profile_key key)
{
    return p->credentials.values[key] ?: p->config.values[key];
}

static bool has_keys(const struct efs_profile *profile)
{
    return profile->values[EFS_PROFILE_KEY_ID] || profile->values[EFS_PROFILE_SECRET];
}

static int take_profile_keys(const struct efs_s3_settings *s, const struct profiles *p,
                             struct efs_s3_keys *keys, struct efs_error *err)
{
    /* All but a process overrule plain keys, which may then be for another identity. */
    for (enum efs_profile_key key = EFS_PROFILE_ROLE; key <= EFS_PROFILE_PROCESS; key++)
        if (lookup(p, key) && (key != EFS_PROFILE_PROCESS || !has_keys(&p->credentials)))
            return efs_fail(err, -EACCES,
                            "the AWS profile \"%s\" uses %s, which epochfs does not support; put "
                            "keys in the environment, as `aws configure export-credentials "
                            "--format env` prints them",
                            s->profile, efs_profile_key_name(key));
    const struct efs_profile *from = has_keys(&p->credentials) ? &p->credentials : &p->config;
    if (!has_keys(from))
        return 0;
    return set_keys(keys, from->values[EFS_PROFILE_KEY_ID], from->values[EFS_PROFILE_SECRET],
                    from->values[EFS_PROFILE_TOKEN],
                    from == &p->config ? s->config_path : s->credentials_path, err);
}

static int read_profiles(const struct efs_s3_settings *s, struct profiles *p, struct efs_error *err)
{
    int rc = efs_profile_read(s->credentials_path, NULL, s->profile, &p->credentials, err);
    return rc < 0 ? rc : efs_profile_read(s->config_path, "profile", s->profile, &p->config, err);
}

static void free_profiles(struct profiles *p)
{
    efs_profile_free(&p->credentials);
    efs_profile_free(&p->config);
}

static char *find_file(const char *variable, const char *usual)
{
    const char *path = efs_environment(variable) ?: usual;
    if (strncmp(path, "~/", 2) != 0)
        return efs_absolute_path(path);
    const char *home = efs_environment("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    char *joined;
    return asprintf(&joined, "%s%s", user ? user->pw_dir : home ?: "", path + 1) < 0 ? NULL
                                                                                     : joined;
}

bool efs_s3_settings_set_region(struct efs_s3_settings *s, const char *region)
{
    size_t length = 0;
    while (isalnum((unsigned char)region[length]) || region[length] == '-' || region[length] == '_')
        length++;
    if (length == 0 || length >= sizeof s->region ||
        region[length + strspn(region + length, " \r\n")])
        return false;
    memcpy(s->region, region, length);
    s->region[length] = '\0';
    return true;
}

static int choose_region(struct efs_s3_settings *s, const struct profiles *p, struct efs_error *err)
{
    const char *region = efs_environment("AWS_REGION") ?: efs_environment("AWS_DEFAULT_REGION");
    region = region ?: lookup(p, EFS_PROFILE_REGION) ?: "us-east-1";
    if (efs_s3_settings_set_region(s, region))
        return 0;
    return efs_fail(err, -EINVAL,
                    "\"%s\" is not a region; set AWS_REGION or the profile's region to one such "
                    "as us-east-1",
                    region);
}

static int choose_endpoint(struct efs_s3_settings *s, const struct profiles *p, const char *option,
                           struct efs_error *err)
{
    struct efs_profile services = {0};
    const char *section = lookup(p, EFS_PROFILE_SERVICES);
    int rc = section ? efs_profile_read(s->config_path, "services", section, &services, err) : 0;
    const char *choices[][2] = {
        {"--endpoint", option},
        {"AWS_ENDPOINT_URL_S3", efs_environment("AWS_ENDPOINT_URL_S3")},
        {"AWS_ENDPOINT_URL", efs_environment("AWS_ENDPOINT_URL")},
        {"the services section's endpoint_url", services.values[EFS_PROFILE_S3_ENDPOINT]},
        {"the profile's endpoint_url", lookup(p, EFS_PROFILE_S3_ENDPOINT)},
        {"the profile's endpoint_url", lookup(p, EFS_PROFILE_ENDPOINT)},
    };
    const char *ignore = efs_environment("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
    size_t count = ignore && strcasecmp(ignore, "true") == 0 ? 1 : EFS_COUNT(choices);
    for (size_t i = 0; rc == 0 && i < count && !s->endpoint_origin; i++) {
        s->endpoint_origin = choices[i][1] ? choices[i][0] : NULL;
        rc = copy_trimmed(&s->endpoint, choices[i][1], err);
    }
    efs_profile_free(&services);
    if (rc == 0 && s->endpoint_origin && !s->endpoint)
        return efs_fail(err, -EINVAL, "%s is empty; give a URL such as https://HOST:9000",
                        s->endpoint_origin);
    return rc;
}

static int choose_keys(struct efs_s3_settings *s, const struct profiles *p, struct efs_error *err)
{
    const char *id = efs_environment("AWS_ACCESS_KEY_ID");
    const char *secret = efs_environment("AWS_SECRET_ACCESS_KEY");
    s->keys_are_from_environment = id || secret;
    if (!s->keys_are_from_environment)
        return take_profile_keys(s, p, &s->keys, err);
    return set_keys(&s->keys, id, secret, efs_environment("AWS_SESSION_TOKEN"), "the environment",
                    err);
}

int efs_s3_settings_load(struct efs_s3_settings *s, const char *endpoint, struct efs_error *err)
{
    const char *named = efs_environment("AWS_PROFILE") ?: efs_environment("AWS_DEFAULT_PROFILE");
    s->profile = strdup(named ?: "default");
    s->credentials_path = find_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
    s->config_path = find_file("AWS_CONFIG_FILE", "~/.aws/config");
    if (!s->profile || !s->credentials_path || !s->config_path)
        return efs_fail_memory(err);
    struct profiles p = {0};
    int rc = read_profiles(s, &p, err);
    if (rc == 0 && strcmp(s->profile, "default") != 0 && !p.credentials.exists && !p.config.exists)
        rc = efs_fail(err, -EACCES, "there is no AWS profile \"%s\" in %s or %s; check AWS_PROFILE",
                      s->profile, s->credentials_path, s->config_path);
    rc = rc ?: choose_keys(s, &p, err);
    rc = rc ?: choose_region(s, &p, err);
    rc = rc ?: choose_endpoint(s, &p, endpoint, err);
    const char *ca_file = efs_environment("AWS_CA_BUNDLE") ?: lookup(&p, EFS_PROFILE_CA_BUNDLE);
    rc = rc ?: copy_trimmed(&s->ca_file, ca_file, err);
    free_profiles(&p);
    return rc;
}

static bool is_same(const char *a, const char *b)
{
    return strcmp(a ?: "", b ?: "") == 0;
}

bool efs_s3_settings_reload_keys(struct efs_s3_settings *s)
{
    struct profiles p = {0};
    struct efs_s3_keys keys = {0};
    bool is_new = !s->keys_are_from_environment && read_profiles(s, &p, NULL) == 0 &&
                  take_profile_keys(s, &p, &keys, NULL) == 0 && keys.id &&
                  !(is_same(keys.id, s->keys.id) && is_same(keys.secret, s->keys.secret) &&
                    is_same(keys.token, s->keys.token));
    free_profiles(&p);
    free_keys(is_new ? &s->keys : &keys);
    if (is_new)
        s->keys = keys;
    return is_new;
}

void efs_s3_settings_free(struct efs_s3_settings *s)
{
    free_keys(&s->keys);
    free(s->endpoint);
    free(s->ca_file);
    free(s->profile);
    free(s->credentials_path);
    free(s->config_path);
    *s = (struct efs_s3_settings){0};
}
