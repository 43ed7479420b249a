/* Picks the parser for an index page, and reads nginx's JSON form. */
#include "cache/source/http/index.h"

#include <curl/curl.h>
#include <jansson.h>
#include <string.h>

/* jansson needs about ten times the text's size. */
#define MAX_JSON_BYTES (32 * EFS_MIB)

bool efs_index_has_end(const char *text, size_t length, bool is_json)
{
    const char *end = is_json ? "]" : "</html>";
    while (length && (unsigned char)text[length - 1] <= ' ')
        length--;
    return length >= strlen(end) && strncasecmp(text + length - strlen(end), end, strlen(end)) == 0;
}

static int refuse_json(const char *why, struct efs_error *err)
{
    return efs_fail(err, -EIO,
                    "the server's JSON is not a directory index (%s); check the URL, or let the "
                    "server list in HTML",
                    why);
}

static int add_json_entry(json_t *entry, struct efs_listing *listing, struct efs_error *err)
{
    json_t *name = json_object_get(entry, "name"), *size = json_object_get(entry, "size");
    const char *type = json_string_value(json_object_get(entry, "type"));
    const char *mtime = json_string_value(json_object_get(entry, "mtime"));
    if (!json_is_string(name) || !type)
        return refuse_json("an entry lacks its name or type", err);
    bool is_directory = strcmp(type, "directory") == 0;
    if (!is_directory && strcmp(type, "file") != 0)
        return strcmp(type, "other") == 0 ? 0 : refuse_json("an entry has an unknown type", err);
    time_t mtime_s = mtime ? curl_getdate(mtime, NULL) : -1;
    bool has_size = json_is_integer(size) && json_integer_value(size) >= 0;
    struct efs_object_info info = {
        .size_bytes = has_size ? (uint64_t)json_integer_value(size) : EFS_SIZE_UNKNOWN,
        .mtime_s = mtime_s == -1 ? 0 : mtime_s,
    };
    return efs_listing_add(listing, json_string_value(name), json_string_length(name), is_directory,
                           &info, err);
}

static int parse_json(const struct efs_index *index, struct efs_listing *listing,
                      struct efs_error *err)
{
    if (index->text[strspn(index->text, " \t\r\n")] != '[')
        return refuse_json("it is not an array", err);
    if (index->is_partial)
        return 0;
    if (index->length > MAX_JSON_BYTES)
        return refuse_json("it is larger than 32 MiB", err);
    json_error_t problem;
    json_t *entries = json_loadb(index->text, index->length, JSON_ALLOW_NUL, &problem);
    int rc = entries ? 0 : refuse_json(problem.text, err);
    for (size_t i = 0; rc == 0 && i < json_array_size(entries); i++)
        rc = add_json_entry(json_array_get(entries, i), listing, err);
    json_decref(entries);
    return rc;
}

int efs_index_parse(const struct efs_index *index, struct efs_listing *listing,
                    struct efs_error *err)
{
    if (index->is_json)
        return parse_json(index, listing, err);
    int rc = efs_index_parse_nginx(index, listing, err);
    return rc == 1 ? efs_index_parse_html(index, listing, err) : rc;
}
