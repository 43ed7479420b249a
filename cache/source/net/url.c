/* Splits, joins and percent-encodes HTTP URLs. */
#include "cache/source/net/url.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_alphanumeric(unsigned char c)
{
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

static void append_escape(struct efs_buffer *out, unsigned char c)
{
    static const char digits[] = "0123456789ABCDEF";
    efs_buffer_append(out, (char[]){'%', digits[c >> 4], digits[c & 15]}, 3);
}

static bool starts_with_escape(const char *text, size_t length)
{
    return length >= 3 && text[0] == '%' && isxdigit((unsigned char)text[1]) &&
           isxdigit((unsigned char)text[2]);
}

void efs_url_encode(struct efs_buffer *out, const char *bytes, size_t length, bool keep_slash)
{
    size_t plain_from = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = bytes[i];
        if (is_alphanumeric(c) || c == '-' || c == '.' || c == '_' || c == '~' ||
            (c == '/' && keep_slash))
            continue;
        efs_buffer_append(out, bytes + plain_from, i - plain_from);
        append_escape(out, c);
        plain_from = i + 1;
    }
    efs_buffer_append(out, bytes + plain_from, length - plain_from);
}

static int hex_value(char digit)
{
    return digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10;
}

size_t efs_url_decode(char *text, size_t length, bool plus_is_space)
{
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        char c = text[i];
        if (starts_with_escape(text + i, length - i)) {
            c = (char)(hex_value(text[i + 1]) * 16 + hex_value(text[i + 2]));
            i += 2;
        } else if (c == '+' && plus_is_space) {
            c = ' ';
        }
        text[kept++] = c;
    }
    return kept;
}

size_t efs_url_scheme_length(const char *text)
{
    if (!is_alphanumeric(text[0]) || isdigit((unsigned char)text[0]))
        return 0;
    size_t length = 1;
    while (text[length] && (is_alphanumeric(text[length]) || strchr("+-.", text[length])))
        length++;
    return text[length] == ':' ? length : 0;
}

const char *efs_url_path(const char *url)
{
    return strchrnul(url + efs_url_scheme_length(url) + strlen("://"), '/');
}

/* Appends text up to its fragment, encoding only what cannot stand in a request line. */
static void append_mended(struct efs_buffer *out, const char *text)
{
    size_t length = strcspn(text, "#"), query_at = strcspn(text, "?");
    efs_buffer_append(out, "", 0);
    for (size_t i = 0; i < length; i++) {
        unsigned char c = text[i];
        bool stray = c == '%' && i < query_at && !starts_with_escape(text + i, length - i);
        if (c <= ' ' || c >= 0x7f || stray || strchr("\"<>\\", c))
            append_escape(out, c);
        else
            efs_buffer_append(out, text + i, 1);
    }
}

static int take_parts(CURLU *handle, struct efs_url *url, struct efs_error *err)
{
    char *scheme = NULL, *host = NULL, *port = NULL, *path = NULL, *query = NULL;
    curl_url_get(handle, CURLUPART_SCHEME, &scheme, 0);
    curl_url_get(handle, CURLUPART_HOST, &host, 0);
    curl_url_get(handle, CURLUPART_PORT, &port, CURLU_NO_DEFAULT_PORT);
    curl_url_get(handle, CURLUPART_PATH, &path, 0);
    curl_url_get(handle, CURLUPART_QUERY, &query, 0);
    int rc = 0;
    if (!scheme || !host || !path || (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0))
        rc = efs_fail(err, -EINVAL, "it is not an http:// or https:// URL");
    if (rc == 0) {
        for (char *c = host; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        if (asprintf(&url->origin, "%s://%s%s%s", scheme, host, port ? ":" : "", port ?: "") < 0)
            url->origin = NULL;
        if (asprintf(&url->query, "%s%s", query && *query ? "?" : "", query ?: "") < 0)
            url->query = NULL;
        url->path = strdup(path);
        if (!url->origin || !url->query || !url->path)
            rc = efs_fail_memory(err);
    }
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_free(path);
    curl_free(query);
    return rc;
}

/* `base` may be NULL. */
static int split(const char *base, const struct efs_buffer *text, struct efs_url *out,
                 struct efs_error *err)
{
    if (text->error)
        return efs_fail(err, -EINVAL, "it is longer than %d KiB", (int)(EFS_URL_MAX / EFS_KIB));
    CURLU *handle = curl_url();
    if (!handle)
        return efs_fail_memory(err);
    CURLUcode code = base ? curl_url_set(handle, CURLUPART_URL, base, 0) : CURLUE_OK;
    if (code == CURLUE_OK)
        code = curl_url_set(handle, CURLUPART_URL, text->data, CURLU_NON_SUPPORT_SCHEME);
    struct efs_url url = {0};
    int rc;
    if (code == CURLUE_OK)
        rc = take_parts(handle, &url, err);
    else if (code == CURLUE_BAD_PORT_NUMBER)
        rc = efs_fail(err, -EINVAL, "its port is not a number up to 65535");
    else
        rc = efs_fail(err, -EINVAL, "it has no valid host name");
    curl_url_cleanup(handle);
    if (rc < 0)
        efs_url_free(&url);
    else
        *out = url;
    return rc;
}

static char *decode_login(const char *text, size_t length)
{
    char *login = calloc(length + 2, 1);
    if (!login)
        return NULL;
    memcpy(login, text, length);
    if (!memchr(login, ':', length))
        login[length++] = ':';
    login[efs_url_decode(login, length, false)] = '\0';
    return login;
}

int efs_url_parse(const char *text, struct efs_url *out, struct efs_error *err)
{
    size_t scheme_length = efs_url_scheme_length(text);
    if (!scheme_length || strncmp(text + scheme_length, "://", 3) != 0)
        return efs_fail(err, -EINVAL, "it does not begin with http:// or https://");
    const char *authority = text + scheme_length + 3;
    const char *rest = authority + strcspn(authority, "/?#");
    /* The last "@", since people leave those of a password unencoded. */
    const char *at = memrchr(authority, '@', rest - authority);
    const char *host = at ? at + 1 : authority;
    if (host == rest)
        return efs_fail(err, -EINVAL, "it has no host name");

    struct efs_buffer clean = {.limit = EFS_URL_MAX};
    efs_buffer_append(&clean, text, authority - text);
    efs_buffer_append(&clean, host, rest - host);
    append_mended(&clean, rest);
    struct efs_url url;
    int rc = split(NULL, &clean, &url, err);
    efs_buffer_free(&clean);
    if (rc < 0)
        return rc;
    url.login = at ? decode_login(authority, at - authority) : NULL;
    if (at && !url.login) {
        efs_url_free(&url);
        return efs_fail_memory(err);
    }
    *out = url;
    return 0;
}

int efs_url_resolve(const char *base, const char *reference, struct efs_url *out,
                    struct efs_error *err)
{
    struct efs_buffer clean = {.limit = EFS_URL_MAX};
    append_mended(&clean, reference);
    int rc = split(base, &clean, out, err);
    efs_buffer_free(&clean);
    return rc;
}

void efs_url_free(struct efs_url *url)
{
    free(url->origin);
    free(url->path);
    free(url->query);
    free(url->login);
    *url = (struct efs_url){0};
}
