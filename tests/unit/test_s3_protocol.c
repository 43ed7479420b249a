/* S3's signatures, addresses and XML. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "cache/source/s3/bucket.h"
#include "cache/source/s3/xml.h"

/* The signatures are those of botocore 1.29.27's S3SigV4Auth. */
static void signatures_equal_botocores(void **state)
{
    (void)state;
    static const struct {
        const char *method, *url;
        int64_t time_s;
        const char *signature;
    } cases[] = {
        {"GET", "https://data.s3.us-east-1.amazonaws.com/train/0001.jpg", 1700000000,
         "5ebbb7725bced71aafd6028bcad5d4464deb47a7989f9f528e748832000edbea"},
        {"HEAD", "http://127.0.0.1:9000/data/a%20b/c%2Bd%2520/%C3%A9~.jpg", 1700000001,
         "2182acdcdbfc9965a4eef624b1dc1d94a8578c4530b6ebc8b44f066dacc77a7d"},
        {"GET", "http://127.0.0.1:9000/data//x/../y", 1700100000,
         "7583f69be736dd05dcfe07f09889587aa31e57cb546e0447f0d973965a1c88f7"},
    };
    struct efs_sigv4 signer = {0};
    struct efs_s3_keys keys = {"TESTKEY", "test/secret+1", NULL};
    struct efs_buffer headers = {.limit = 1000};
    for (size_t i = 0; i < EFS_COUNT(cases); i++) {
        efs_sigv4_sign(&signer, &keys, "us-east-1", cases[i].method, cases[i].url, cases[i].time_s,
                       &headers);
        assert_non_null(strstr(headers.data, cases[i].signature));
        efs_buffer_clear(&headers);
    }
    efs_sigv4_reset(&signer);
    keys.token = "to/ken+=";
    efs_sigv4_sign(&signer, &keys, "eu-west-2", "GET",
                   "https://s3.eu-west-2.amazonaws.com/my.data?continuation-token=1%2Fa%2B%3D&"
                   "delimiter=%2F&encoding-type=url&list-type=2&prefix=",
                   1700000000, &headers);
    assert_string_equal(
        headers.data,
        "x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855\n"
        "x-amz-date: 20231114T221320Z\n"
        "x-amz-security-token: to/ken+=\n"
        "Authorization: AWS4-HMAC-SHA256 Credential=TESTKEY/20231114/eu-west-2/s3/aws4_request, "
        "SignedHeaders=host;x-amz-content-sha256;x-amz-date;x-amz-security-token, "
        "Signature=3f2cc3def2319bff4b697ea3cc271d25e56c42292d61c28ac29d3dbc812d09a3\n");
    efs_sigv4_reset(&signer);
    efs_buffer_free(&headers);
}

static void buckets_go_into_the_host_name_only_where_they_fit(void **state)
{
    (void)state;
    static const struct {
        const char *name, *region;
        struct efs_url endpoint;
        const char *url;
    } cases[] = {
        {"data", "eu-west-2", {0}, "https://data.s3.eu-west-2.amazonaws.com"},
        {"my.data", "eu-west-2", {0}, "https://s3.eu-west-2.amazonaws.com/my.data"},
        {"Old_Name", "us-east-1", {0}, "https://s3.us-east-1.amazonaws.com/Old_Name"},
        {"data", "cn-north-1", {0}, "https://data.s3.cn-north-1.amazonaws.com.cn"},
        {"data", "auto", {.origin = "http://h:9000", .path = "/s3/"}, "http://h:9000/s3/data"},
    };
    for (size_t i = 0; i < EFS_COUNT(cases); i++) {
        struct efs_buffer url = {.limit = 100};
        efs_bucket_url(cases[i].name, &cases[i].endpoint, cases[i].region, &url);
        assert_string_equal(url.data, cases[i].url);
        efs_buffer_free(&url);
    }
}

#define LISTING(inside) "<?xml version=\"1.0\"?>\n<ListBucketResult>" inside "</ListBucketResult>"
#define ITEMS                                                                                      \
    "<Prefix>p</Prefix><IsTruncated>true</IsTruncated>"                                            \
    "<Contents><Key>a+b%2B&amp;%00</Key><LastModified>2024-01-01T00:00:07.000Z</LastModified>"     \
    "<ETag>&quot;e-2&quot;</ETag><Size>5000000000</Size><Owner><ID>1</ID></Owner></Contents>"      \
    "<CommonPrefixes><Prefix>d%2F</Prefix></CommonPrefixes>"

static struct efs_s3_page parse(const char *text)
{
    struct efs_s3_page page = {0};
    assert_int_equal(efs_s3_page_parse(text, strlen(text), &page, NULL), 0);
    assert_int_equal(page.count, 2);
    return page;
}

static void keys_are_decoded_only_if_the_reply_says_so(void **state)
{
    (void)state;
    struct efs_s3_page page = parse(LISTING(
        ITEMS
        "<NextContinuationToken>t+%41</NextContinuationToken><EncodingType>url</EncodingType>"));
    assert_int_equal(page.items[0].key.length, 6);
    assert_memory_equal(page.items[0].key.bytes, "a b+&\0", 6);
    assert_int_equal(page.items[0].info.size_bytes, 5000000000);
    assert_int_equal(page.items[0].info.mtime_s, 1704067207);
    assert_int_equal(page.items[0].info.version,
                     efs_version_from_tag(5000000000, efs_tag_hash("\"e-2\"", 5)));
    assert_string_equal(page.items[1].key.bytes, "d/");
    assert_true(page.items[1].is_prefix && page.is_truncated && !page.is_version_1);
    assert_string_equal(page.resume.data, "t+%41");
    efs_s3_page_free(&page);

    page = parse(LISTING(ITEMS));
    assert_string_equal(page.items[0].key.bytes, "a+b%2B&%00");
    assert_int_equal(page.resume.length, 0);
    efs_s3_page_free(&page);

    page =
        parse(LISTING(ITEMS "<NextMarker>a+%2541</NextMarker><Encoding-Type>url</Encoding-Type>"));
    assert_true(page.is_version_1);
    assert_string_equal(page.resume.data, "a %41");
    efs_s3_page_free(&page);
}

static int parse_and_forget(const char *text, size_t length)
{
    struct efs_s3_page page = {0};
    int rc = efs_s3_page_parse(text, length, &page, NULL);
    efs_s3_page_free(&page);
    return rc;
}

static void a_broken_page_is_never_a_short_listing(void **state)
{
    (void)state;
    const char *whole = LISTING(ITEMS);
    for (size_t length = 0; length < strlen(whole); length++)
        assert_int_equal(parse_and_forget(whole, length), -EBADMSG);
    static const char *const broken[] = {
        LISTING(""),
        LISTING("<IsTruncated>maybe</IsTruncated>"),
        LISTING(ITEMS "<Contents><Size>1</Size></Contents>"),
        LISTING(ITEMS "<Contents><Key>k</Key><Size>-1</Size></Contents>"),
        "<Error><Code>InternalError</Code><Message>Please try that again.</Message></Error>",
    };
    for (size_t i = 0; i < EFS_COUNT(broken); i++)
        assert_int_equal(parse_and_forget(broken[i], strlen(broken[i])), -EBADMSG);
    const char *page =
        "<!DOCTYPE html><html><head><title>Console</title></head><body></body></html>";
    assert_int_equal(parse_and_forget(page, strlen(page)), -EIO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_equal_botocores),
        cmocka_unit_test(buckets_go_into_the_host_name_only_where_they_fit),
        cmocka_unit_test(keys_are_decoded_only_if_the_reply_says_so),
        cmocka_unit_test(a_broken_page_is_never_a_short_listing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
