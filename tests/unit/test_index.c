/* The builder, and the checks on an index's bytes. */
#include "tests/unit/index_fixture.h"

#include "cache/format/index_layout.h"

#define CONTAINER_BYTES 1000

static struct efs_index *finish(struct efs_builder *b, unsigned levels_above)
{
    void *bytes = NULL;
    size_t length = 0;
    struct efs_index *index = NULL;
    struct efs_error err = {0};
    if (efs_builder_finish(b, &bytes, &length, &err) < 0 ||
        efs_index_open(bytes, length, CONTAINER_BYTES, levels_above, &index, &err) < 0) {
        fail_msg("%s", err.text);
        abort();
    }
    efs_builder_free(b);
    return index;
}

static void add_file(struct efs_builder *b, const char *path, uint64_t size_bytes)
{
    efs_builder_file(b, path, 0);
    efs_builder_zeros(b, size_bytes);
}

static void add_link(struct efs_builder *b, const char *path, const char *target)
{
    efs_builder_entry(b, path, EFS_ENTRY_LINK, target, 0);
}

static void paths_are_tidied_or_left_out(void **state)
{
    struct efs_builder *b = efs_builder_new(EFS_MIB, 0);
    char name[257] = "";
    (void)state;
    add_file(b, "./a//b/./c", 1);
    add_file(b, "/absolute", 2);
    add_file(b, "a/../up\n", 3);
    add_file(b, memset(name, 'n', 256), 4);
    add_file(b, "", 5);
    add_file(b, "a/b", 6);
    add_file(b, "was-a-file", 7);
    add_file(b, "was-a-file/...", 8);
    struct efs_index *index = finish(b, 0);
    assert_string_equal(listing(index), "a(b(c:1)) was-a-file(...:8)");
    assert_contains(notes(index), "/absolute is left out: its name is absolute\n");
    assert_contains(notes(index), "a/../up\\x0a is left out");
    assert_contains(notes(index), "longer than 255 bytes\n");
    assert_contains(notes(index), "was-a-file is left out");
    efs_index_close(index);
}

static void no_link_leads_outside(void **state)
{
    static const char *const expected[] = {"d(a>../x b>../y here>. root>.. same>./x/) hard>./x/",
                                           "d(a>../x b>../y c>../../x here>. root>.. same>./x/) "
                                           "hard>./x/ moved>../x old>../x"};
    (void)state;
    for (unsigned levels = 0; levels < 2; levels++) {
        struct efs_builder *b = efs_builder_new(EFS_MIB, levels);
        add_link(b, "d/a", "../x");
        add_link(b, "d/root", "..");
        add_link(b, "d/b", "root/../../y"); /* the kernel would follow "root" first */
        add_link(b, "d/c", "../../x");
        add_link(b, "d/far", "x/../../../../x");
        add_link(b, "d/here", "x/..");
        add_link(b, "d/same", "./x/");
        add_link(b, "absolute", "/x");
        add_link(b, "empty", "");
        add_file(b, "old", 1);
        add_link(b, "old", "../x");
        efs_builder_hard_link(b, "hard", "d/same");
        efs_builder_hard_link(b, "moved", "d/a");
        struct efs_index *index = finish(b, levels);
        assert_string_equal(listing(index), expected[levels]);
        void *copy = memcpy(malloc(index->length), index->bytes, index->length);
        struct efs_index *lower = NULL;
        assert_int_equal(efs_index_open(copy, index->length, 0, 0, &lower, NULL),
                         levels ? -EBADMSG : 0);
        efs_index_close(lower);
        efs_index_close(index);
    }
}

/* The model is a full tree of three names and three levels, with node n above 3n+1 to 3n+3. */
enum {
    MODEL_NODES = 40,
    ABSENT = -1,
    DIRECTORY = -2
};

static char *model_path(char *out, int node)
{
    char *at = out + 7;
    *at = '\0';
    for (; node > 0; node = (node - 1) / 3) {
        *--at = (char)('a' + (node - 1) % 3);
        *--at = '/';
    }
    return at + 1;
}

static void model_put(int *model, int node, int value)
{
    for (int child = 3 * node + 1; child <= 3 * node + 3 && child < MODEL_NODES; child++)
        if (model[child] != ABSENT)
            return;
    model[node] = value;
    while ((node = (node - 1) / 3) > 0)
        model[node] = DIRECTORY;
}

static void model_step(int *model, struct efs_builder *b, int size_bytes, uint64_t *random)
{
    char text[8], other_text[8];
    int node = 1 + (int)(next_random(random) % (MODEL_NODES - 1));
    int other = 1 + (int)(next_random(random) % (MODEL_NODES - 1));
    const char *path = model_path(text, node);
    uint64_t draw = next_random(random) % 4;
    if (draw == 0) {
        efs_builder_entry(b, path, EFS_ENTRY_DIRECTORY, NULL, 0);
        model_put(model, node, DIRECTORY);
    } else if (draw == 1 && model[other] > 0) {
        efs_builder_hard_link(b, path, model_path(other_text, other));
        model_put(model, node, model[other]);
    } else {
        efs_builder_file(b, path, 0);
        efs_builder_container_bytes(b, size_bytes, size_bytes - 1);
        efs_builder_literal(b, &(char){(char)size_bytes}, 1);
        model_put(model, node, size_bytes);
    }
}

static void random_trees_agree_with_a_model(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 500; seed++) {
        uint64_t random = seed;
        int model[MODEL_NODES];
        memset(model, ABSENT, sizeof model);
        struct efs_builder *b = efs_builder_new(EFS_MIB, 0);
        for (int step = 0; step < (int)(seed % 80); step++)
            model_step(model, b, 2 + step, &random);
        struct efs_index *index = finish(b, 0);
        for (int node = 1; node < MODEL_NODES; node++) {
            char text[8];
            const struct efs_index_entry *e = look_up(index, model_path(text, node));
            int found = !e ? ABSENT : e->kind == EFS_ENTRY_FILE ? (int)e->size_bytes : DIRECTORY;
            if (found != model[node])
                fail_msg("seed %" PRIu64 ", node %d: %s", seed, node, listing(index));
            if (found > 0) {
                assert_int_equal(index->extents[e->first].offset, found);
                assert_int_equal(index->bytes[index->extents[e->first + 1].offset], found);
            }
        }
        efs_index_close(index);
    }
}

static struct efs_index *one_of_everything(void)
{
    static const uint64_t numbers[] = {1, 4, 10};
    struct efs_rows_plan rows = {3, 3, "head", 4, numbers, 2, ".npy"};
    struct efs_view_plan view = {"d/view", "table", numbers, 8, 100, 50, 10, EFS_CODEC_ARRAY, 1};
    struct efs_builder *b = efs_builder_new(EFS_MIB, 0);
    uint32_t number;
    efs_builder_file(b, "d/file", 7);
    efs_builder_literal(b, "ab", 2);
    efs_builder_container_bytes(b, 990, 4);
    efs_builder_container_bytes(b, 994, 6);
    efs_builder_view(b, &view, &number);
    efs_builder_view_bytes(b, number, 90, 10);
    efs_builder_zeros(b, 0);
    efs_builder_fault(b, 3, "no %s", "way");
    efs_builder_hard_link(b, "hard", "d/file");
    efs_builder_rows(b, "rows", &rows);
    efs_builder_view_bytes(b, number, 0, 33);
    add_link(b, "d/link", "../hard");
    efs_builder_entry(b, "later", EFS_ENTRY_LATER, "part", 0);
    efs_builder_payload(b, numbers, 8);
    efs_builder_payload(b, numbers + 1, 16);
    efs_builder_label_fault(b, "first");
    efs_builder_label_fault(b, "second");
    return finish(b, 0);
}

static void everything_comes_back(void **state)
{
    struct efs_index *index = one_of_everything();
    (void)state;
    assert_string_equal(listing(index), "d(file:25 link>../hard) hard:25 later>part rows:33");
    const struct efs_index_entry *file = look_up(index, "hard");
    assert_int_equal(file->count, 4);
    assert_int_equal(file->mtime_s, 7);
    assert_int_equal(extent_length(index, file, 1), 10);
    assert_string_equal(index->bytes + index->extents[file->first + 3].offset, "no way");
    const struct efs_index_rows *rows =
        (const void *)efs_index_at(index, look_up(index, "rows")->text);
    assert_string_equal(efs_index_at(index, rows->header), "head");
    assert_int_equal(index->payload.length, 24);
    assert_memory_equal(efs_index_at(index, rows->numbers), efs_index_at(index, index->payload),
                        24);
    assert_string_equal(efs_index_at(index, index->views[0].table), "table");
    assert_string_equal(efs_index_at(index, index->label_fault), "first");
    efs_index_close(index);
}

static void check_extents(const struct efs_index *index, const struct efs_index_entry *e)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < e->count; i++) {
        const struct efs_index_extent *x = &index->extents[e->first + i];
        uint64_t length = extent_length(index, e, i), room = UINT64_MAX;
        assert_in_range(length, 1, e->size_bytes);
        total += length;
        if (x->kind == EFS_EXTENT_CONTAINER)
            room = efs_less(CONTAINER_BYTES, x->offset);
        else if (x->kind == EFS_EXTENT_VIEW)
            room = efs_less(index->views[x->number].size_bytes, x->offset);
        else if (x->kind == EFS_EXTENT_LITERAL)
            room = efs_less(index->length, x->offset);
        else if (x->kind != EFS_EXTENT_ZEROS)
            assert_true(x->offset + strlen(index->bytes + x->offset) < index->length);
        assert_true(length <= room);
    }
    assert_int_equal(total, e->size_bytes);
}

static void check_rows(const struct efs_index *index, const struct efs_index_entry *e)
{
    const struct efs_index_rows *rows = (const void *)efs_index_at(index, e->text);
    const uint64_t *numbers = (const void *)efs_index_at(index, rows->numbers);
    assert_int_equal(efs_index_at(index, rows->header)[rows->header.length], 0);
    assert_null(strchr(rows->suffix, '/'));
    for (uint64_t i = 0; rows->numbers.length && i < rows->count; i++)
        assert_true(((__uint128_t)numbers[i] + 1) * rows->row_bytes <= e->size_bytes);
}

static void changed_bytes_are_refused_or_safe_to_use(void **state)
{
    struct efs_index *good = one_of_everything();
    unsigned refused = 0, trials = 50000;
    (void)state;
    for (uint64_t seed = 0; seed < trials; seed++) {
        uint64_t random = seed;
        size_t length = 1 + efs_min(seed, good->length - 1);
        void *bytes = memcpy(malloc(length), good->bytes, length);
        mutate(bytes, length, &random);
        struct efs_index *index = NULL;
        int rc = efs_index_open(bytes, length, CONTAINER_BYTES, 0, &index, NULL);
        if (rc < 0) {
            assert_int_equal(rc, -EBADMSG);
            refused++;
            continue;
        }
        assert_int_equal(length, good->length);
        listing(index); /* reads every name and text */
        for (uint32_t i = 0; i < index->entry_count; i++) {
            const struct efs_index_entry *e = &index->entries[i];
            assert_true(i == 0 || !strchr(efs_index_at(index, e->name), '/'));
            assert_true(e->kind != EFS_ENTRY_LINK || *efs_index_at(index, e->text) != '/');
            if (e->kind == EFS_ENTRY_FILE || e->kind == EFS_ENTRY_ROWS)
                check_extents(index, e);
            if (e->kind == EFS_ENTRY_ROWS)
                check_rows(index, e);
        }
        efs_index_close(index);
    }
    assert_in_range(refused, trials / 2, trials - 1000);
    efs_index_close(good);
}

static void another_format_version_is_refused(void **state)
{
    struct efs_index *good = one_of_everything(), *index = NULL;
    struct efs_index_header *header = memcpy(malloc(good->length), good->bytes, good->length);
    struct efs_error err;
    (void)state;
    header->format++;
    assert_int_equal(efs_index_open(header, good->length, CONTAINER_BYTES, 0, &index, &err),
                     -EBADMSG);
    assert_contains(err.text, "format version");
    efs_index_close(good);
}

static int add_deep_file(struct efs_builder *b, char first)
{
    char path[EFS_INDEX_MAX_PATH + 1] = {first};
    for (size_t i = 1; i < EFS_INDEX_MAX_PATH; i++)
        path[i] = i % 2 ? '/' : 'd';
    return efs_builder_file(b, path, 0);
}

static void implied_directories_count_against_the_limit(void **state)
{
    struct efs_builder *b = efs_builder_new(EFS_MIB, 0);
    (void)state;
    add_deep_file(b, 'a');
    struct efs_index *index = finish(b, 0);
    assert_int_equal(index->entry_count, 1 + EFS_INDEX_MAX_DEPTH);
    efs_index_close(index);

    b = efs_builder_new(EFS_MIB, 0);
    for (int i = 0; i < 10; i++)
        assert_int_equal(add_deep_file(b, (char)('a' + i)), 0);
    assert_int_equal(add_deep_file(b, 'z'), -E2BIG);
    assert_int_equal(efs_builder_zeros(b, 1), -E2BIG);
    void *bytes;
    size_t length;
    struct efs_error err;
    assert_int_equal(efs_builder_finish(b, &bytes, &length, &err), -E2BIG);
    assert_contains(err.text, "raise --memory");
    efs_builder_free(b);
}

static void every_limit_holds(void **state)
{
    unsigned made = 0;
    (void)state;
    for (uint64_t limit = 0; limit < 600; limit++) {
        struct efs_builder *b = efs_builder_new(limit, 0);
        add_file(b, "a/b", 1);
        add_link(b, "c", "/");
        efs_builder_hard_link(b, "d", "a/b");
        efs_builder_rows(b, "e", &(struct efs_rows_plan){0});
        void *bytes = NULL;
        size_t length = 0;
        int rc = efs_builder_finish(b, &bytes, &length, NULL);
        assert_true(rc == 0 ? length <= limit : rc == -E2BIG && made == 0);
        made += rc == 0;
        free(bytes);
        efs_builder_free(b);
    }
    assert_in_range(made, 1, 400);
}

static void notes_have_a_ceiling(void **state)
{
    struct efs_builder *b = efs_builder_new(EFS_MIB, 0);
    (void)state;
    for (int i = 1; i <= 1000; i++)
        efs_builder_note(b, "note %d", i);
    struct efs_index *index = finish(b, 0);
    assert_contains(notes(index), "note 20\nand 980 more notes\n");
    efs_index_close(index);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_are_tidied_or_left_out),
        cmocka_unit_test(no_link_leads_outside),
        cmocka_unit_test(random_trees_agree_with_a_model),
        cmocka_unit_test(everything_comes_back),
        cmocka_unit_test(changed_bytes_are_refused_or_safe_to_use),
        cmocka_unit_test(another_format_version_is_refused),
        cmocka_unit_test(implied_directories_count_against_the_limit),
        cmocka_unit_test(every_limit_holds),
        cmocka_unit_test(notes_have_a_ceiling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
