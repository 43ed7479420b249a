/* Reads a server's index page as the entries of a directory. Pure. */
#ifndef EFS_SOURCE_HTTP_INDEX_H
#define EFS_SOURCE_HTTP_INDEX_H

#include <stdatomic.h>

#include "cache/source/listing.h"

struct efs_index {
    const char *text; /* with a NUL after `length` bytes */
    size_t length;
    const char *url; /* that it came from, without a query */
    bool is_json;
    bool is_partial;           /* only its start: tell whether it is an index, and no more */
    const atomic_bool *cancel; /* may be NULL */
};

/* Adds the directory's children to an empty listing. Fails with -EIO if the page is no index or
 * lacks its end. */
int efs_index_parse(const struct efs_index *index, struct efs_listing *listing,
                    struct efs_error *err);

/* Whether the text ends as a whole page does. */
bool efs_index_has_end(const char *text, size_t length, bool is_json);

/* The ways in which efs_index_parse() reads a page. */

/* Any HTML. Gives names and types only. */
int efs_index_parse_html(const struct efs_index *index, struct efs_listing *listing,
                         struct efs_error *err);

/* HTML exactly as nginx writes it, many times faster, and with sizes where they are exact. Returns
 * 1, and leaves the listing empty, if the page deviates in any way. */
int efs_index_parse_nginx(const struct efs_index *index, struct efs_listing *listing,
                          struct efs_error *err);

#endif
