/* Credentials, region and endpoint, from the environment and from files as people save them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <unistd.h>

#include "cache/source/s3/settings.h"

static char home[64], credentials[80], config[80];
static struct efs_s3_settings settings;
static struct efs_error err;

static int enter(void **unused)
{
    (void)unused;
    static const char *const variables[] = {
        "AWS_ACCESS_KEY_ID",   "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",   "AWS_PROFILE",
        "AWS_DEFAULT_PROFILE", "AWS_REGION",
        "AWS_DEFAULT_REGION",  "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT_URL_S3", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
        "AWS_CA_BUNDLE",
    };
    for (size_t i = 0; i < EFS_COUNT(variables); i++)
        unsetenv(variables[i]);
    snprintf(home, sizeof home, "/tmp/epochfs-settings-XXXXXX");
    assert_non_null(mkdtemp(home));
    snprintf(credentials, sizeof credentials, "%s/credentials", home);
    snprintf(config, sizeof config, "%s/config", home);
    setenv("HOME", home, 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", credentials, 1);
    return setenv("AWS_CONFIG_FILE", "~/config", 1);
}

static int leave(void **unused)
{
    (void)unused;
    efs_s3_settings_free(&settings);
    unlink(credentials);
    unlink(config);
    return rmdir(home);
}

static void save(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static int load(const char *endpoint)
{
    efs_s3_settings_free(&settings);
    return efs_s3_settings_load(&settings, endpoint, &err);
}

static void expect_refusal(const char *words)
{
    assert_true(load(NULL) < 0);
    assert_string_equal(strstr(err.text, words) ? words : err.text, words);
    assert_null(strstr(err.text, "SECRET!"));
}

static void nothing_means_anonymous(void **state)
{
    (void)state;
    assert_int_equal(load(NULL), 0);
    assert_null(settings.keys.id);
    assert_null(settings.endpoint);
    assert_string_equal(settings.region, "us-east-1");
}

static void untidy_files_read_like_clean_ones(void **state)
{
    (void)state;
#define PROFILE "a-name-of-more-than-fifty-characters-as-single-sign-on-makes"
    char token[5001] = {0}, text[6000];
    memset(token, 't', sizeof token - 1);
    snprintf(text, sizeof text,
             "\xEF\xBB\xBF[" PROFILE "]\r\n\r\n# note\r\n  AWS_Access_Key_ID=id \r\n"
             "    aws_secret_access_key : a/b=c;d\r\naws_session_token = %s\r\n"
             "[" PROFILE "-2]\r\naws_access_key_id = other\r\nnonsense",
             token);
    save(credentials, text);
    save(config, "[" PROFILE "]\nregion = not-a-profile\n[ profile  " PROFILE " ]\n"
                 "region = eu-west-2 ; London\ns3 =\n  region = nested\n  max_queue_size = 5\n"
                 "endpoint_url = http://h:9000");
    setenv("AWS_PROFILE", PROFILE, 1);
    assert_int_equal(load(NULL), 0);
    assert_string_equal(settings.keys.id, "id");
    assert_string_equal(settings.keys.secret, "a/b=c;d");
    assert_string_equal(settings.keys.token, token);
    assert_string_equal(settings.region, "eu-west-2");
    assert_string_equal(settings.endpoint, "http://h:9000");
}

static void the_environment_overrules_the_files(void **state)
{
    (void)state;
    save(credentials, "[default]\naws_access_key_id=file\naws_secret_access_key=s\n"
                      "aws_session_token=t\n");
    save(config, "[default]\nregion=file\n");
    setenv("AWS_ACCESS_KEY_ID", "variable\r", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "s", 1);
    setenv("AWS_DEFAULT_REGION", "second", 1);
    assert_int_equal(load(NULL), 0);
    assert_string_equal(settings.keys.id, "variable");
    assert_null(settings.keys.token);
    assert_string_equal(settings.region, "second");
    assert_false(efs_s3_settings_reload_keys(&settings));
    setenv("AWS_REGION", "first", 1);
    assert_int_equal(load(NULL), 0);
    assert_string_equal(settings.region, "first");
}

static void expect_endpoint(const char *option, const char *expected)
{
    assert_int_equal(load(option), 0);
    assert_string_equal(settings.endpoint ?: "none", expected);
}

static void endpoints_have_an_order(void **state)
{
    (void)state;
    save(config, "[default]\nendpoint_url=profile\nservices=mine\n[services mine]\n"
                 "s3 =\n  endpoint_url = service\nsts =\n  endpoint_url = unrelated\n");
    expect_endpoint(NULL, "service");
    setenv("AWS_ENDPOINT_URL", "general", 1);
    expect_endpoint(NULL, "general");
    setenv("AWS_ENDPOINT_URL_S3", "special", 1);
    expect_endpoint(NULL, "special");
    expect_endpoint("option", "option");
    setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true", 1);
    expect_endpoint(NULL, "none");
}

static void reloading_takes_only_new_and_whole_keys(void **state)
{
    (void)state;
    save(config, "[default]\naws_access_key_id=a\naws_secret_access_key=s\n");
    assert_int_equal(load(NULL), 0);
    assert_false(efs_s3_settings_reload_keys(&settings));
    save(credentials, "[default]\naws_access_key_id=b\n");
    assert_false(efs_s3_settings_reload_keys(&settings));
    assert_string_equal(settings.keys.id, "a");
    save(credentials, "[default]\naws_access_key_id=b\naws_secret_access_key=s\n");
    assert_true(efs_s3_settings_reload_keys(&settings));
    assert_string_equal(settings.keys.id, "b");
}

static void bad_settings_are_refused_by_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[default]\nrole_arn = r\n", "uses role_arn"},
        {"[profile default]\nsso_session = s\n", "uses sso_session"},
        {"[default]\ncredential_process = get SECRET!\n", "uses credential_process"},
        {"[default]\naws_secret_access_key = SECRET!\n", "half of a key"},
        {"[default]\n\nSECRET!\n", "config, line 3"},
        {"[default]\nregion = a.b/c\n", "is not a region"},
        {"\xFF\xFE[", "UTF-16"},
    };
    for (size_t i = 0; i < EFS_COUNT(cases); i++) {
        save(config, cases[i][0]);
        expect_refusal(cases[i][1]);
    }
    setenv("AWS_CONFIG_FILE", "/dev/zero", 1);
    expect_refusal("not text");
    setenv("AWS_CONFIG_FILE", home, 1);
    expect_refusal("Is a directory");
    setenv("AWS_CONFIG_FILE", "/dev/null", 1);
    setenv("AWS_PROFILE", "absent", 1);
    expect_refusal("no AWS profile \"absent\"");
    unsetenv("AWS_PROFILE");
    setenv("AWS_ACCESS_KEY_ID", "id\nX-Other: 1", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "SECRET!", 1);
    expect_refusal("odd character");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(nothing_means_anonymous, enter, leave),
        cmocka_unit_test_setup_teardown(untidy_files_read_like_clean_ones, enter, leave),
        cmocka_unit_test_setup_teardown(the_environment_overrules_the_files, enter, leave),
        cmocka_unit_test_setup_teardown(endpoints_have_an_order, enter, leave),
        cmocka_unit_test_setup_teardown(reloading_takes_only_new_and_whole_keys, enter, leave),
        cmocka_unit_test_setup_teardown(bad_settings_are_refused_by_cause, enter, leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
