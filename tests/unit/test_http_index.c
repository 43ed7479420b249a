/* Index pages as the common servers write them, and pages that only look like one. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "cache/source/http/index.h"
#include "cache/source/http/link.h"
#include "cache/source/net/url.h"

#define PAGE_URL "http://h:81/my%20data/"
#define NGINX_START                                                                                \
    "<html>\r\n<head><title>Index of /my data/</title></head>\r\n<body>\r\n"                       \
    "<h1>Index of /my data/</h1><hr><pre><a href=\"../\">../</a>\r\n"
#define NGINX_END "</pre><hr></body>\r\n</html>\r\n"

typedef int parser(const struct efs_index *, struct efs_listing *, struct efs_error *);

static int parse(parser *how, const char *text, struct efs_listing *listing)
{
    struct efs_index index = {text, strlen(text), PAGE_URL, .is_json = strspn(text, "[{") > 0};
    *listing = (struct efs_listing){.directory = ""};
    int rc = how(&index, listing, NULL);
    efs_listing_settle(listing);
    return rc;
}

/* `expected` reads like "a=12 b c/ ": a size if known, and a slash for a directory. */
static void expect_entries(const char *text, const char *expected)
{
    struct efs_listing l;
    assert_int_equal(parse(efs_index_parse, text, &l), 0);
    struct efs_buffer found = {.limit = 1000};
    for (size_t i = 0; i < l.count; i++) {
        assert_int_equal(l.entries[i].info.version, EFS_VERSION_UNKNOWN);
        efs_buffer_printf(&found, "%s%s", efs_listing_name(&l, i),
                          l.entries[i].is_directory ? "/" : "");
        if (l.entries[i].info.size_bytes != EFS_SIZE_UNKNOWN)
            efs_buffer_printf(&found, "=%llu", (unsigned long long)l.entries[i].info.size_bytes);
        efs_buffer_append(&found, " ", 1);
    }
    assert_string_equal(found.data ?: "", expected);
    efs_buffer_free(&found);
    efs_listing_free(&l);
}

static void links_name_only_direct_children(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a%20b+c", "a b+c"},
        {"./x:y/", "x:y/"},
        {"100%", "100%"},
        {"f?download=1#top", "f"},
        {"/my%20data/f", "f"},
        {"/my %64ata/d/", "d/"},
        {"../my%20data/f", "f"},
        {"HTTP://H:81/my%20data/f", "f"},
        {"//h:81/my%20data/f", "f"},
        {"", NULL},
        {".", NULL},
        {"./", NULL},
        {"../", NULL},
        {"/", NULL},
        {"#top", NULL},
        {"?C=N;O=D", NULL},
        {"d/f", NULL},
        {"/my%20data/", NULL},
        {"/my%20database", NULL},
        {"/other/f", NULL},
        {"http://h:82/my%20data/f", NULL},
        {"http://other:81/my%20data/f", NULL},
        {"mailto:someone", NULL},
        {"javascript:void(0)", NULL},
    };
    struct efs_buffer name = {.limit = 100};
    for (size_t i = 0; i < EFS_COUNT(cases); i++) {
        bool is_directory = false;
        bool is_child = efs_link_to_child(PAGE_URL, cases[i][0], &name, &is_directory);
        efs_buffer_append(&name, "/", is_directory);
        assert_string_equal(is_child ? name.data : cases[i][0], cases[i][1] ?: cases[i][0]);
        assert_int_equal(is_child, cases[i][1] != NULL);
    }
    efs_buffer_free(&name);
}

static void only_exact_sizes_are_taken(void **state)
{
    (void)state;
    expect_entries(NGINX_START NGINX_END, "");
    expect_entries(NGINX_START
                   "<a href=\"d/\">d/</a>    01-Jan-2024 00:00                   -\r\n"
                   "<a href=\"f\">f..&gt;</a> 01-Jan-2024 00:00             1234567\r\n" NGINX_END,
                   "d/ f=1234567 ");
    expect_entries(NGINX_START "<a href=\"f\">f</a> 01-Jan-2024 00:00      1M\r\n" NGINX_END, "f ");
    expect_entries("<title>Index of /x</title><table><tr><th><a href=\"?C=N;O=D\">Name</a>"
                   "<tr><td><a href=\"/\">Parent Directory</a><tr><td><A HREF='r&amp;d'>r</a>"
                   "<td>2024-01-01 00:00<td>1.2M</table><!-- <a href=\"old\"> -->",
                   "r&d ");
    expect_entries("<pre>\n<a href=\"a\">a</a>\n<a href=\"d/\">d/</a>\n</pre>", "a d/ ");
    expect_entries("[{\"name\":\"d\",\"type\":\"directory\"},{\"name\":\"p\",\"type\":\"other\"},"
                   "{\"name\":\"a%20\",\"type\":\"file\",\"size\":7}]",
                   "a%20=7 d/ ");
}

static void other_pages_are_not_listings(void **state)
{
    (void)state;
    static const char *const pages[] = {
        "",
        "plain text",
        "<html><body></body></html>",
        "<html><title>Welcome</title><a href=\"about.html\">about.html</a></html>",
        "<html><a href=\"about.html\">About us</a></html>",
        "<html><form><input type=password></form><a href=\"help\">help</a></html>",
        "{\"error\":1}",
        "[1]",
        "[{\"name\":\"a\",\"type\":\"file\"}",
    };
    for (size_t i = 0; i < EFS_COUNT(pages); i++) {
        struct efs_listing l;
        assert_int_equal(parse(efs_index_parse, pages[i], &l), -EIO);
        efs_listing_free(&l);
    }
}

static void endless_nesting_is_refused(void **state)
{
    (void)state;
    struct efs_buffer page = {.limit = EFS_MIB};
    efs_buffer_printf(&page, "<title>Index of /</title>");
    for (int i = 0; i < 100000; i++)
        efs_buffer_append(&page, "<b>x", 4);
    struct efs_listing l;
    assert_int_equal(parse(efs_index_parse, page.data, &l), -EIO);
    efs_buffer_free(&page);
}

static void write_nginx_page(unsigned *seed, int count, struct efs_buffer *page,
                             struct efs_listing *truth)
{
    efs_buffer_printf(page, NGINX_START);
    for (int i = 0; i < count; i++) {
        char name[80];
        size_t length = (size_t)snprintf(name, sizeof name, "%d-", i);
        for (int more = rand_r(seed) % 60; more > 0; more--) {
            char c = (char)(1 + rand_r(seed) % 255);
            name[length++] = c == '/' ? '_' : c;
        }
        bool is_directory = rand_r(seed) % 4 == 0;
        struct efs_object_info info = {.size_bytes = (uint64_t)rand_r(seed) << rand_r(seed) % 30};
        char size[24] = "-";
        if (is_directory)
            info.size_bytes = EFS_SIZE_UNKNOWN;
        else
            snprintf(size, sizeof size, "%llu", (unsigned long long)info.size_bytes);
        efs_buffer_printf(page, "<a href=\"");
        efs_url_encode(page, name, length, false);
        efs_buffer_printf(page, "%s\">cut..&gt;</a>%*s01-Jan-2024 00:%02d %19s\r\n",
                          is_directory ? "/" : "", 1 + rand_r(seed) % 9, "", i % 3, size);
        info.mtime_s = 1704067200 + i % 3 * 60;
        assert_int_equal(efs_listing_add(truth, name, length, is_directory, &info, NULL), 0);
    }
    assert_int_equal(efs_buffer_printf(page, NGINX_END), 0);
    efs_listing_settle(truth);
}

static void expect_same(struct efs_listing *found, const struct efs_listing *truth, bool with_info)
{
    assert_int_equal(found->count, truth->count);
    for (size_t i = 0; i < truth->count; i++) {
        assert_string_equal(efs_listing_name(found, i), efs_listing_name(truth, i));
        assert_int_equal(found->entries[i].is_directory, truth->entries[i].is_directory);
        if (with_info)
            assert_memory_equal(&found->entries[i].info, &truth->entries[i].info,
                                sizeof(struct efs_object_info));
    }
    efs_listing_free(found);
}

static void both_parsers_find_what_nginx_wrote(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 30; round++) {
        unsigned seed = round;
        struct efs_buffer page = {.limit = EFS_MIB};
        struct efs_listing truth = {.directory = ""}, found;
        write_nginx_page(&seed, (int)(round * round), &page, &truth);
        assert_int_equal(parse(efs_index_parse_nginx, page.data, &found), 0);
        expect_same(&found, &truth, true);
        assert_int_equal(parse(efs_index_parse_html, page.data, &found), 0);
        expect_same(&found, &truth, false);

        page.data[(size_t)rand_r(&seed) % (page.length - 3)] = '\0';
        assert_false(efs_index_has_end(page.data, strlen(page.data), false));
        assert_int_equal(parse(efs_index_parse, page.data, &found), -EIO);
        efs_listing_free(&found);
        efs_listing_free(&truth);
        efs_buffer_free(&page);
    }
}

static void the_fast_parser_agrees_with_gumbo_or_declines(void **state)
{
    (void)state;
    static const char marks[] = "<>\"'&/?#:.% \r\n-!aK0";
    unsigned accepted = 0, declined = 0;
    for (unsigned round = 0; round < 4000; round++) {
        unsigned seed = round;
        struct efs_buffer page = {.limit = EFS_MIB};
        struct efs_listing truth = {.directory = ""}, fast, general;
        write_nginx_page(&seed, 3, &page, &truth);
        page.data[(size_t)rand_r(&seed) % page.length] = marks[rand_r(&seed) % strlen(marks)];
        if (parse(efs_index_parse_nginx, page.data, &fast) == 0) {
            accepted++;
            assert_int_equal(parse(efs_index_parse_html, page.data, &general), 0);
            expect_same(&general, &fast, false);
        } else {
            declined++;
            assert_int_equal(fast.count, 0);
        }
        efs_listing_free(&fast);
        efs_listing_free(&truth);
        efs_buffer_free(&page);
    }
    assert_true(accepted > 100 && declined > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(links_name_only_direct_children),
        cmocka_unit_test(only_exact_sizes_are_taken),
        cmocka_unit_test(other_pages_are_not_listings),
        cmocka_unit_test(endless_nesting_is_refused),
        cmocka_unit_test(both_parsers_find_what_nginx_wrote),
        cmocka_unit_test(the_fast_parser_agrees_with_gumbo_or_declines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
