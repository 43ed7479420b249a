/* HTTP URLs: splitting, joining and percent-encoding. Pure. */
#ifndef EFS_SOURCE_NET_URL_H
#define EFS_SOURCE_NET_URL_H

#include "cache/util/buffer.h"
#include "cache/util/error.h"

#define EFS_URL_MAX (64 * EFS_KIB)

/* Owns its strings. `origin` and `path` may be shown; `query` and `login` are secrets. */
struct efs_url {
    char *origin; /* "https://host" or "http://host:8080": lower case, no default port */
    char *path;   /* percent-encoded, starting with a slash */
    char *query;  /* with its "?", or "" */
    char *login;  /* "user:password", decoded, or NULL */
};

/* Accepts http and https, and bytes that should have been encoded. Drops the fragment. Fails with
 * -EINVAL and a text that quotes nothing of the URL. */
int efs_url_parse(const char *text, struct efs_url *out, struct efs_error *err);

/* As efs_url_parse(), for `reference` as found in a reply from the URL `base`. */
int efs_url_resolve(const char *base, const char *reference, struct efs_url *out,
                    struct efs_error *err);

void efs_url_free(struct efs_url *url);

/* The length of "https" in "https:...", or 0 if the text starts with no scheme. */
size_t efs_url_scheme_length(const char *text);

/* Where the path starts in a URL that was put together from a struct efs_url. */
const char *efs_url_path(const char *url);

/* Appends `bytes`, encoding all but letters, digits, "-._~" and, if asked, the slash. */
void efs_url_encode(struct efs_buffer *out, const char *bytes, size_t length, bool keep_slash);

/* Decodes in place and returns the new length. A stray "%" stays. Writes no NUL. */
size_t efs_url_decode(char *text, size_t length, bool plus_is_space);

#endif
