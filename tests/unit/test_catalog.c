/* Listings and the tree that is made of them. */
#include "tests/unit/scratch.h"

#include "cache/catalog/path.h"

/* Gives `directory` these children; a final slash makes one a directory. */
static void list(struct efs_node *directory, const char *const *names)
{
    struct efs_listing listing = {.directory = directory->name};
    for (; *names; names++) {
        size_t length = strlen(*names);
        bool is_directory = length > 0 && (*names)[length - 1] == '/';
        assert_int_equal(
            efs_listing_add(&listing, *names, length - is_directory, is_directory, NULL, NULL), 0);
    }
    efs_listing_settle(&listing);
    directory->children = efs_children_make(directory, &listing, 2);
    assert_non_null(directory->children);
    efs_listing_free(&listing);
}

static int walk(struct efs_node *from, const char *path, struct efs_node **out)
{
    struct efs_item item;
    int rc = efs_path_follow(from, path, strlen(path), &item);
    *out = item.node;
    return rc;
}

static void names_are_sorted_single_and_valid(void **state)
{
    char longest[EFS_NAME_MAX + 1] = "", too_long[EFS_NAME_MAX + 2] = "";
    memset(longest, 'x', EFS_NAME_MAX);
    memset(too_long, 'y', EFS_NAME_MAX + 1);
    struct efs_node root = {.name = "", .is_directory = true};
    (void)state;
    list(&root, (const char *[]){"d.txt", "d", "", ".", "../", "a/b", too_long, longest, "d/",
                                 "\xc3\xa9", "d.txt", "...", NULL});
    const char *expected[] = {"...", "d", "d.txt", longest, "\xc3\xa9"};
    assert_int_equal(root.children->count, EFS_COUNT(expected));
    for (size_t i = 0; i < EFS_COUNT(expected); i++) {
        const struct efs_node *node = efs_node_child(&root, expected[i], strlen(expected[i]));
        assert_ptr_equal(node, &root.children->nodes[i]);
        assert_int_equal(node->is_directory, i == 1);
    }
    assert_int_equal(scratch.lines, 6);
    assert_contains(scratch.last_line, "\"d\" is hidden by a directory");
    assert_null(efs_node_child(&root, "d.tx", 4));
    assert_null(efs_node_child(&root, "d\0txt", 5));
    efs_children_free(root.children);
}

static void paths_lead_to_nodes_and_back(void **state)
{
    struct efs_node root = {.name = "", .is_directory = true}, *directory, *file, *found;
    (void)state;
    list(&root, (const char *[]){"a/", "top", NULL});
    assert_int_equal(walk(&root, "a/file", &directory), -EAGAIN);
    assert_string_equal(directory->name, "a");
    list(directory, (const char *[]){"file", NULL});
    assert_int_equal(walk(&root, "a/file", &file), 0);
    assert_int_equal(walk(directory, ".//../a/./file", &found), 0);
    assert_ptr_equal(found, file);
    assert_int_equal(walk(&root, "../a/file", &found), -ENOENT);
    assert_int_equal(walk(&root, "top/file", &found), -ENOENT);
    assert_int_equal(walk(&root, "b/file", &found), -ENOENT);

    char *path = efs_node_path(file), *root_path = efs_node_path(&root);
    assert_string_equal(path, "a/file");
    assert_string_equal(root_path, "");
    free(path);
    free(root_path);
    efs_children_free(root.children);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(names_are_sorted_single_and_valid),
        scratch_test(paths_lead_to_nodes_and_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
