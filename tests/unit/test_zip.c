/* Zips that no tool writes, and what reading one asks of the network.
 * tests/mount/test_archives.py compares real ones with Python's zipfile. */
#include "tests/unit/archive_fixture.h"

#include <libdeflate.h>

#include "cache/format/zip_records.h"

enum {
    UNIX = 3,
    ENCRYPTED = 1,
    UTF8 = 1 << 11
};

struct member {
    const char *name;
    const void *data;
    size_t length;
    unsigned method, flags, mode, host;
    size_t local_extra_bytes;
    const char *unicode_name;
    int64_t size_error, crc_error;
    bool overlaps; /* has no header and data of its own, but the previous member's */
};

static struct {
    struct efs_buffer directory;
    uint64_t count, start, last_offset;
    bool zip64;
} zip = {.directory.limit = ARCHIVE_MAX_BYTES};

/* `widths` has a digit for each number that follows, a uint64_t. */
static void pack(struct efs_buffer *to, const char *widths, const uint64_t *numbers)
{
    for (; *widths; widths++, numbers++)
        for (int i = 0; i < *widths - '0'; i++)
            efs_buffer_append(to, &(uint8_t){(uint8_t)(*numbers >> 8 * i)}, 1);
}
#define PACK(to, widths, ...) pack(to, widths, (const uint64_t[]){__VA_ARGS__})

static void begin_zip(struct archive *a, const char *prefix, bool zip64)
{
    efs_buffer_clear(&a->bytes);
    put(a, prefix, strlen(prefix));
    zip.count = 0;
    zip.start = a->bytes.length;
    zip.zip64 = zip64;
}

static uint64_t narrow(uint64_t value)
{
    return zip.zip64 ? UINT32_MAX : value;
}

static void put_entry(const struct member *m, uint64_t stored_bytes, uint32_t crc)
{
    size_t name_bytes = strlen(m->name), unicode = m->unicode_name ? strlen(m->unicode_name) : 0;
    uint64_t size_bytes = m->length + m->size_error;
    PACK(&zip.directory, "41122244442222244", 0x02014b50, 45, m->host, 45, m->flags, m->method,
         0x28210000, crc + m->crc_error, narrow(stored_bytes), narrow(size_bytes), name_bytes,
         (zip.zip64 ? 28 : 0) + (unicode ? unicode + 9 : 0), 0, 0, 0, (uint64_t)m->mode << 16,
         narrow(zip.last_offset));
    efs_buffer_append(&zip.directory, m->name, name_bytes);
    if (zip.zip64)
        PACK(&zip.directory, "22888", 1, 24, size_bytes, stored_bytes, zip.last_offset);
    if (unicode)
        PACK(&zip.directory, "2214", 0x7075, unicode + 5, 1,
             libdeflate_crc32(0, m->name, name_bytes));
    efs_buffer_append(&zip.directory, m->unicode_name, unicode);
    zip.count++;
}

static void put_member(struct archive *a, struct member m)
{
    m.data = m.data ? m.data : "";
    m.length = m.length ? m.length : strlen(m.data);
    size_t stored_bytes = m.length;
    uint8_t *stored = memcpy(malloc(m.length + 1000), m.data, m.length);
    if (m.method == EFS_ZIP_DEFLATED) {
        struct libdeflate_compressor *c = libdeflate_alloc_compressor(1);
        stored_bytes = libdeflate_deflate_compress(c, m.data, m.length, stored, m.length + 1000);
        libdeflate_free_compressor(c);
    }
    if (!m.overlaps) {
        zip.last_offset = a->bytes.length - zip.start;
        PACK(&a->bytes, "4222444422", 0x04034b50, 45, m.flags, m.method, 0, 0, 0, 0, strlen(m.name),
             m.local_extra_bytes);
        put(a, m.name, strlen(m.name));
        put_zeros(a, m.local_extra_bytes);
        put(a, stored, stored_bytes);
    }
    free(stored);
    put_entry(&m, stored_bytes, libdeflate_crc32(0, m.data, m.length));
}
#define PUT(a, ...) put_member(a, (struct member){.name = __VA_ARGS__})

static void end_zip(struct archive *a, const char *comment)
{
    uint64_t offset = a->bytes.length - zip.start, length = zip.directory.length;
    put(a, zip.directory.data, length);
    efs_buffer_free(&zip.directory);
    if (zip.zip64) {
        PACK(&a->bytes, "4822448888", 0x06064b50, 44, 45, 45, 0, 0, zip.count, zip.count, length,
             offset);
        PACK(&a->bytes, "4484", 0x07064b50, 0, offset + length, 1);
    }
    PACK(&a->bytes, "42222442", 0x06054b50, 0, 0, narrow(zip.count), narrow(zip.count),
         narrow(length), narrow(offset), strlen(comment));
    put(a, comment, strlen(comment));
}

#define SONG "la la la la la la la la la la la la la la la la la la la la la la la la la la la la"
#define EVERYTHING "d(deflated:83 link>../stored) empty:0 padded:3 stored:5"

static void put_everything(struct archive *a, const char *prefix, bool zip64, const char *comment)
{
    begin_zip(a, prefix, zip64);
    PUT(a, "stored", "stale");
    PUT(a, "d/");
    PUT(a, "/stored", "fresh", .host = UNIX, .mode = S_IFIFO);
    PUT(a, "d/deflated", SONG, .method = EFS_ZIP_DEFLATED);
    PUT(a, "d/link", "../stored", .method = EFS_ZIP_DEFLATED, .host = UNIX, .mode = S_IFLNK);
    PUT(a, "padded", "far", .local_extra_bytes = prefix[0] ? 60000 : 9);
    PUT(a, "empty", .method = EFS_ZIP_DEFLATED);
    end_zip(a, comment);
}

static void prefixes_comments_and_zip64_change_nothing(void **state)
{
    struct archive *a = *state;
    for (int i = 0; i < 8; i++) {
        put_everything(a, i & 1 ? "#!/bin/sh\n" : "", i & 2,
                       i & 4 ? "PK\5\6 is what this zip ends with" : "");
        assert_int_equal(format_of(a, "a.zip"), EFS_FORMAT_ZIP);
        assert_int_equal(format_of(a, "data"), i & 1 ? EFS_FORMAT_NONE : EFS_FORMAT_ZIP);
        assert_string_equal(listing_as(a, EFS_FORMAT_ZIP), EVERYTHING);
        assert_holds(a, "stored", "fresh");
        assert_holds(a, "d/deflated", SONG);
        assert_holds(a, "padded", "far");
        assert_int_equal(look_up(a->index, "stored")->mtime_s, 946684800);
        check_failures_pass_through(a, EFS_FORMAT_ZIP);
    }
    begin_zip(a, "", false);
    end_zip(a, "");
    assert_string_equal(listing_as(a, EFS_FORMAT_ZIP), "");
}

static void the_last_part_of_a_split_zip_is_refused_as_that(void **state)
{
    struct archive *a = *state;
    put_everything(a, "the rest of a member", false, "");
    a->bytes.data[a->bytes.length - 18] = 1; /* the number of the disk */
    assert_int_equal(format_of(a, "a.zip"), EFS_FORMAT_ZIP);
    assert_contains(listing_as(a, EFS_FORMAT_ZIP), "part of a split zip");
}

static void names_follow_the_stated_rules(void **state)
{
    static const struct {
        struct member member;
        const char *listing;
    } cases[] = {
        {{.name = "caf\x82"}, "café:0"},
        {{.name = "café"}, "café:0"},
        {{.name = "caf\x82", .flags = UTF8}, "caf\x82:0"},
        {{.name = "\xc0\xaf"}, "└»:0"},
        {{.name = "?", .unicode_name = "ソ"}, "ソ:0"},
        {{.name = "\x83\\.txt"}, "â\\.txt:0"},
        {{.name = "\x83\\\\a"}, "â\\(a:0)"},
        {{.name = "a\\b\\"}, "a(b())"},
        {{.name = "é\\b", .flags = UTF8}, "é(b:0)"},
        {{.name = "a\\b", .host = UNIX}, "a\\b:0"},
        {{.name = "a/b\\c"}, "a(b\\c:0)"},
        {{.name = "..\\up"}, ""},
        {{.name = "a", .unicode_name = "../up"}, ""},
    };
    struct archive *a = *state;
    for (size_t i = 0; i < EFS_COUNT(cases); i++) {
        begin_zip(a, "", false);
        put_member(a, cases[i].member);
        end_zip(a, "");
        assert_string_equal(listing_as(a, EFS_FORMAT_ZIP), cases[i].listing);
    }
    char long_name[201] = "";
    begin_zip(a, "", false);
    PUT(a, memset(long_name, 0xb1, 200), "kept");
    end_zip(a, "");
    assert_int_equal(make_index(a, EFS_FORMAT_ZIP), 0);
    assert_holds(a, long_name, "kept");
}

static void assert_fails(struct archive *a, const char *path, const char *cause)
{
    assert_true(compare(a, path, "", 0) < 0);
    assert_contains(a->err.text, path);
    assert_contains(a->err.text, cause);
}

static void a_bad_member_fails_alone_and_gives_no_byte(void **state)
{
    struct archive *a = *state;
    begin_zip(a, "", true);
    PUT(a, "secret", "data", .flags = ENCRYPTED);
    PUT(a, "exotic", "data", .method = 12);
    PUT(a, "changed", "data", .crc_error = 1);
    PUT(a, "emptied", "data", .size_error = -4);
    PUT(a, "longer", SONG, .method = EFS_ZIP_DEFLATED, .size_error = -1);
    PUT(a, "shorter", SONG, .method = EFS_ZIP_DEFLATED, .size_error = 1);
    PUT(a, "bomb", SONG, .method = EFS_ZIP_DEFLATED, .size_error = INT64_MAX);
    PUT(a, "link", "good", .host = UNIX, .mode = S_IFLNK, .crc_error = 1);
    PUT(a, "good", "data");
    PUT(a, "overlapping", "data", .overlaps = true);
    end_zip(a, "");
    assert_int_equal(make_index(a, EFS_FORMAT_ZIP), 0);
    assert_fails(a, "secret", "encrypted");
    assert_fails(a, "exotic", "bzip2");
    assert_fails(a, "changed", "checksum");
    assert_fails(a, "emptied", "size");
    assert_fails(a, "longer", "size");
    assert_fails(a, "shorter", "size");
    assert_fails(a, "link", "checksum");
    assert_int_equal(compare(a, "bomb", "", 0), -EIO);
    assert_int_equal(a->places, 0);
    assert_holds(a, "good", "data");
    assert_holds(a, "overlapping", "data");
}

static void no_cut_passes_for_a_zip_that_is_stored_inside(void **state)
{
    struct archive *a = *state;
    char inner[2000];
    put_everything(a, "", false, "");
    size_t length = a->bytes.length;
    memcpy(inner, a->bytes.data, length);
    begin_zip(a, "", false);
    PUT(a, "inner.npz", inner, length);
    end_zip(a, "");
    assert_int_equal(make_index(a, EFS_FORMAT_ZIP), 0);
    while (a->bytes.length-- > 0)
        assert_contains(listing_as(a, EFS_FORMAT_ZIP), "cut short");
}

static void changed_bytes_never_give_wrong_data(void **state)
{
    struct archive *a = *state;
    unsigned refused = 0, failed = 0;
    for (uint64_t seed = 0; seed < 4000; seed++) {
        uint64_t random = seed;
        begin_zip(a, "", seed % 2);
        PUT(a, "one", SONG, .method = seed & 2 ? EFS_ZIP_DEFLATED : EFS_ZIP_STORED);
        PUT(a, "link", "one", .host = UNIX, .mode = S_IFLNK, .unicode_name = "second");
        end_zip(a, "");
        mutate(a->bytes.data, a->bytes.length, &random);
        if (make_index(a, EFS_FORMAT_ZIP) < 0) {
            refused++;
            continue;
        }
        const struct efs_index_entry *e = look_up(a->index, "one");
        int rc = e && e->kind == EFS_ENTRY_FILE ? compare(a, "one", SONG, strlen(SONG)) : 0;
        if (rc > 0)
            fail_msg("seed %" PRIu64 " gives wrong bytes", seed);
        failed += rc < 0;
    }
    assert_true(refused > 200 && failed > 200);
}

static void a_small_member_takes_one_read_and_the_index_none(void **state)
{
    struct archive *a = *state;
    const unsigned count = 70000; /* which overflows the end record's 16 bits */
    begin_zip(a, "", false);
    for (unsigned i = 0; i < count; i++) {
        char name[40];
        snprintf(name, sizeof name, "train/n%08u/n%08u_%05u.JPEG", i / 1300, i / 1300, i);
        PUT(a, name, "data", .local_extra_bytes = i % 200);
    }
    uint64_t directory_bytes = zip.directory.length;
    end_zip(a, "");
    assert_int_equal(make_index(a, EFS_FORMAT_ZIP), 0);
    assert_int_equal(a->index->view_count, count);
    assert_in_range(a->fetched_bytes, 1, directory_bytes + 3 * MISS_BYTES);
    assert_int_equal(a->misses, 1);
    assert_in_range(a->index->length / count, 1, 256 * EFS_MIB / 1300000);
    for (unsigned i = 0; i < count; i++) {
        char data[4];
        start_counting(a);
        assert_int_equal(a->index->views[i].flags, 0);
        assert_int_equal(decode(a, &a->index->views[i], 0, sizeof data, data), 0);
        assert_memory_equal(data, "data", sizeof data);
        assert_int_equal(a->reads, 1);
        assert_int_equal(a->read_bytes, EFS_ZIP_LOCAL_BYTES + 36 + i % 200 + sizeof data);
    }
}

/* Noise and runs by turns, so that no part is compressed as the whole is. */
static uint8_t *uneven_bytes(size_t length)
{
    uint8_t *bytes = calloc(length, 1);
    uint64_t random = 1;
    for (size_t at = 0; at < length; at += 50000)
        fill_random(bytes + at, efs_min(next_random(&random) % 30000, length - at), at);
    return bytes;
}

static void a_large_stored_member_is_a_range_of_the_zip(void **state)
{
    struct archive *a = *state;
    uint8_t *data = uneven_bytes(EFS_MIB);
    begin_zip(a, "", false);
    PUT(a, "first", data, EFS_MIB);
    PUT(a, "large", data, EFS_MIB, .local_extra_bytes = 20);
    PUT(a, "other", data, EFS_MIB, .overlaps = true);
    end_zip(a, "");
    assert_int_equal(make_index(a, EFS_FORMAT_ZIP), 0);
    assert_true(a->misses == 1 && a->index->view_count == 0);
    assert_int_equal(compare(a, "large", data, EFS_MIB), 0);
    assert_fails(a, "other", "another member");
    check_failures_pass_through(a, EFS_FORMAT_ZIP);
    free(data);
}

static void a_large_deflated_member_goes_on_from_where_it_was(void **state)
{
    struct archive *a = *state;
    const size_t bands = 21, length = bands * EFS_MIB - 7;
    uint8_t *data = uneven_bytes(length), *found = malloc(4 * EFS_MIB);
    begin_zip(a, "", false);
    PUT(a, "large", data, length, .method = EFS_ZIP_DEFLATED);
    end_zip(a, "");
    assert_int_equal(make_index(a, EFS_FORMAT_ZIP), 0);
    const struct efs_index_view *view = a->index->views;
    assert_int_equal(view->flags, EFS_VIEW_KEEP | EFS_VIEW_IN_ORDER);
    for (uint64_t memory = 4 * EFS_MIB, random = 1; memory <= EFS_GIB; memory *= 256) {
        use_memory(a, memory);
        start_counting(a);
        assert_int_equal(compare(a, "large", data, length), 0);
        assert_in_range(a->read_bytes, 1, a->bytes.length * 5 / 4);
        assert_true(memory < EFS_GIB || a->reads <= 6);
        for (int i = 0; i < 12; i++) {
            uint64_t offset = next_random(&random) % bands * EFS_MIB;
            uint64_t span = efs_min((1 + next_random(&random) % 4) * EFS_MIB, length - offset);
            start_counting(a);
            a->failing_read = i % 2;
            int rc = decode(a, view, offset, span, found);
            assert_int_equal(rc, a->failing_read && a->reads ? -EBADMSG : 0);
            a->failing_read = 0;
            if (rc < 0)
                assert_int_equal(decode(a, view, offset, span, found), 0);
            assert_int_equal(memcmp(found, data + offset, span), 0);
        }
    }
    start_counting(a);
    assert_int_equal(decode(a, view, (bands - 1) * EFS_MIB, EFS_MIB - 7, found), 0);
    assert_true(a->read_bytes < a->bytes.length / 4);
    free(data);
    free(found);
}

static void more_members_than_buffers_can_be_read_by_turns(void **state)
{
    struct archive *a = *state;
    const size_t members = 6, length = 4 * EFS_MIB;
    uint8_t *data = uneven_bytes(length + members), *found = malloc(EFS_MIB);
    begin_zip(a, "", false);
    for (size_t i = 0; i < members; i++)
        PUT(a, &"abcdef"[i], data + i, length, .method = EFS_ZIP_DEFLATED);
    end_zip(a, "");
    assert_int_equal(make_index(a, EFS_FORMAT_ZIP), 0);
    for (size_t offset = 0; offset < length; offset += EFS_MIB) {
        for (size_t i = 0; i < members; i++) {
            assert_int_equal(decode(a, &a->index->views[i], offset, EFS_MIB, found), 0);
            assert_int_equal(memcmp(found, data + i + offset, EFS_MIB), 0);
        }
    }
    assert_in_range(a->read_bytes, 1, a->bytes.length * 3 / 2);
    free(data);
    free(found);
}

static void a_large_deflated_member_is_checked_at_its_end(void **state)
{
    struct archive *a = *state;
    const size_t length = 2 * EFS_MIB;
    uint8_t *data = uneven_bytes(length);
    begin_zip(a, "", false);
    PUT(a, "changed", data, length, .method = EFS_ZIP_DEFLATED, .crc_error = 1);
    PUT(a, "longer", data, length, .method = EFS_ZIP_DEFLATED, .size_error = -1);
    PUT(a, "shorter", data, length, .method = EFS_ZIP_DEFLATED, .size_error = 1);
    PUT(a, "exact", data, length, .method = EFS_ZIP_DEFLATED);
    end_zip(a, "");
    assert_int_equal(make_index(a, EFS_FORMAT_ZIP), 0);
    assert_fails(a, "changed", "checksum");
    assert_fails(a, "longer", "size");
    assert_fails(a, "shorter", "size");
    assert_int_equal(compare(a, "exact", data, length), 0);
    for (uint64_t random = 1, i = 0; i < 20; i++) {
        char *byte = a->bytes.data + zip.last_offset + 35 + next_random(&random) % 400000;
        use_memory(a, EFS_GIB);
        *byte ^= 0x10;
        assert_true(compare(a, "exact", data, length) <= 0);
        *byte ^= 0x10;
    }
    free(data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        archive_test(prefixes_comments_and_zip64_change_nothing),
        archive_test(the_last_part_of_a_split_zip_is_refused_as_that),
        archive_test(names_follow_the_stated_rules),
        archive_test(a_bad_member_fails_alone_and_gives_no_byte),
        archive_test(no_cut_passes_for_a_zip_that_is_stored_inside),
        archive_test(changed_bytes_never_give_wrong_data),
        archive_test(a_small_member_takes_one_read_and_the_index_none),
        archive_test(a_large_stored_member_is_a_range_of_the_zip),
        archive_test(a_large_deflated_member_goes_on_from_where_it_was),
        archive_test(more_members_than_buffers_can_be_read_by_turns),
        archive_test(a_large_deflated_member_is_checked_at_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
