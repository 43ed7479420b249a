/* Resolves the links of an index page. */
#include "cache/source/http/link.h"

#include <string.h>

#include "cache/source/net/url.h"

/* Takes `path` as one segment with perhaps a slash after it. */
static bool take_name(const char *path, size_t length, struct efs_buffer *name, bool *is_directory)
{
    *is_directory = length && path[length - 1] == '/';
    length -= *is_directory;
    if (memchr(path, '/', length) || (length <= 2 && memcmp(path, "..", length) == 0))
        return false;
    if (efs_buffer_append(name, path, length) < 0)
        return false;
    name->length = efs_url_decode(name->data, length, false);
    name->data[name->length] = '\0';
    return true;
}

static char next_decoded(const char **text)
{
    char escape[3] = {**text};
    if (**text == '%' && strnlen(*text, 3) == 3) {
        memcpy(escape, *text, 3);
        if (efs_url_decode(escape, 3, false) == 1) {
            *text += 3;
            return escape[0];
        }
    }
    return *(*text)++;
}

/* What follows `directory` in `path`, however each of them is encoded; or NULL. */
static const char *below(const char *directory, const char *path)
{
    bool has_slash = directory[strlen(directory) - 1] == '/';
    while (*directory)
        if (!*path || next_decoded(&directory) != next_decoded(&path))
            return NULL;
    if (has_slash)
        return path;
    return *path == '/' ? path + 1 : NULL;
}

bool efs_link_to_child(const char *page_url, const char *href, struct efs_buffer *name,
                       bool *is_directory)
{
    efs_buffer_clear(name);
    href += strspn(href, " \t\r\n");
    size_t length = strcspn(href, "?#");
    const char *slash = memchr(href, '/', length);
    if (length == 0)
        return false;
    /* After a redirect to dir/index.html, a bare name is still a child of the page's directory. */
    if (*href != '/' && !efs_url_scheme_length(href) && (!slash || slash == href + length - 1))
        return take_name(href, length, name, is_directory);

    struct efs_url target;
    int rc = efs_url_resolve(page_url, href, &target, NULL);
    if (rc == -ENOMEM)
        name->error = rc;
    if (rc < 0)
        return false;
    /* Behind a proxy that ends TLS, a server writes http:// in links to itself. */
    const char *directory = efs_url_path(page_url), *host = strchr(page_url, ':');
    const char *target_host = strchr(target.origin, ':');
    bool is_here = strlen(target_host) == (size_t)(directory - host) &&
                   memcmp(target_host, host, directory - host) == 0;
    const char *rest = is_here ? below(directory, target.path) : NULL;
    bool is_child = rest && take_name(rest, strlen(rest), name, is_directory);
    efs_url_free(&target);
    return is_child;
}
