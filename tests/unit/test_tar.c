/* Tars that no tool writes, what indexing one asks of the network, and telling formats apart.
 * tests/mount/test_archives.py compares real ones with GNU tar. */
#include "tests/unit/archive_fixture.h"

#include <zlib.h>

#include "cache/format/tar_header.h"

#define BLOCK EFS_TAR_BLOCK_BYTES
#define HDF5_SIGNATURE "\x89HDF\r\n\x1a\n"

static void seal(void *block)
{
    struct efs_tar_header *h = block;
    unsigned sum = 0;
    memset(h->checksum, ' ', sizeof h->checksum);
    for (size_t i = 0; i < BLOCK; i++)
        sum += ((const uint8_t *)block)[i];
    snprintf(h->checksum, sizeof h->checksum, "%06o", sum);
}

/* Returns the header, to be changed and sealed before anything else is put. */
static struct efs_tar_header *put_member(struct archive *a, char type, const char *name,
                                         const void *data, size_t length)
{
    struct efs_tar_header h = {.type = type, .magic = "ustar", .link = "file", .mtime = "17"};
    size_t at = a->bytes.length;
    snprintf(h.name, sizeof h.name, "%s", name);
    snprintf(h.size, sizeof h.size, "%o", (unsigned)length);
    seal(&h);
    put(a, &h, sizeof h);
    if (data)
        put(a, data, length);
    put_zeros(a, (data ? 0 : length) + -length % BLOCK);
    return (void *)(a->bytes.data + at);
}

static struct efs_tar_header *put_text(struct archive *a, char type, const char *name,
                                       const char *text)
{
    return put_member(a, type, name, text, strlen(text));
}

/* `records` are lines of 7 to 95 characters, without their lengths. */
static void put_pax(struct archive *a, char type, const char *records)
{
    struct efs_buffer text = {.limit = EFS_MIB};
    for (const char *end; (end = strchr(records, '\n')); records = end + 1)
        efs_buffer_printf(&text, "%d %.*s\n", (int)(end - records) + 4, (int)(end - records),
                          records);
    put_member(a, type, "pax", text.data, text.length);
    efs_buffer_free(&text);
}

#define EVERYTHING                                                                                 \
    "big:3 d() file:5 hard:5 long(name:1) old:9 pre(fix:0) s00:6 s01:6 s10:6 soft>target v7()"

static void put_everything(struct archive *a)
{
    put_pax(a, 'g', "mtime=1000.5\ncomment=for all\n");
    put_text(a, '0', "file", "stale");
    put_text(a, '0', "/file", "fresh");
    put_text(a, '1', "hard", "");
    put_text(a, 'K', "", "target");
    put_pax(a, 'x', "mtime=-5\n");
    put_text(a, '2', "soft", "");
    put_text(a, 'L', "", "long/name");
    put_text(a, '7', "short", "x");
    put_text(a, '0', "fifo", "stale");
    put_text(a, '6', "fifo", "");
    put_text(a, 'V', "label", "");
    put_text(a, '\0', "v7/", "");
    struct efs_tar_header *h = put_text(a, '5', "d", "");
    strcpy(h->size, "10000");
    seal(h);
    h = put_text(a, '0', "fix", "");
    strcpy(h->prefix, "pre");
    seal(h);
    h = put_text(a, '0', "big", "256");
    memcpy(h->size, "\x80\0\0\0\0\0\0\0\0\0\0\3", sizeof h->size);
    seal(h);
    h = put_text(a, 'S', "old", "abc");
    memcpy(h->magic, "ustar ", sizeof h->magic);
    h->gnu.runs[0] = (struct efs_tar_run_fields){"1", "2"};
    h->gnu.runs[1] = (struct efs_tar_run_fields){"6", "1"};
    strcpy(h->gnu.real_size, "11");
    seal(h);
    put_pax(a, 'x', "GNU.sparse.size=6\nGNU.sparse.offset=2\nGNU.sparse.numbytes=3\nsize=003\n");
    h = put_text(a, '0', "s00", "abc");
    strcpy(h->size, "0");
    seal(h);
    put_pax(a, 'x', "GNU.sparse.size=6\nGNU.sparse.name=s01\npath=no\nGNU.sparse.map=0,1,4,2\n");
    put_text(a, '0', "other", "abc");
    put_pax(a, 'x', "GNU.sparse.major=1\nGNU.sparse.realsize=6\n");
    char data[BLOCK + 3] = "2\n1\n3\n6\n0\n";
    memset(data + BLOCK, 'z', 3);
    put_member(a, '0', "s10", data, sizeof data);
    put_zeros(a, 2 * BLOCK);
}

static void every_kind_of_header_is_understood(void **state)
{
    struct archive *a = *state;
    put_everything(a);
    assert_string_equal(listing_as(a, EFS_FORMAT_TAR), EVERYTHING);
    assert_holds(a, "hard", "fresh");
    assert_holds(a, "old", "\0ab\0\0\0c\0\0");
    assert_holds(a, "s00", "\0\0abc\0");
    assert_holds(a, "s01", "a\0\0\0bc");
    assert_holds(a, "s10", "\0zzz\0\0");
    assert_int_equal(look_up(a->index, "big")->mtime_s, 1000);
    assert_int_equal(look_up(a->index, "soft")->mtime_s, -5);
    assert_string_equal(notes(a->index), "the leading \"/\" is dropped from names such as /file\n"
                                         "fifo is left out: it is a FIFO\n");
    check_failures_pass_through(a, EFS_FORMAT_TAR);
}

static void a_cut_is_an_error_or_between_members_a_note(void **state)
{
    struct archive *a = *state;
    put_text(a, '0', "a", "data");
    put_text(a, 'L', "", "long");
    put_text(a, '0', "b", "data");
    put_zeros(a, 2 * BLOCK);
    while (a->bytes.length-- > 0) {
        size_t length = a->bytes.length;
        const char *found = listing_as(a, EFS_FORMAT_TAR);
        if (length == 2 * BLOCK || length == 6 * BLOCK || length >= 7 * BLOCK) {
            assert_string_equal(found, length == 2 * BLOCK ? "a:4" : "a:4 long:4");
            assert_contains(notes(a->index), "no end mark");
        } else {
            assert_contains(found, "the tar is cut short");
        }
    }
}

static void zeros_in_place_of_members_are_no_end(void **state)
{
    struct archive *a = *state;
    char data[3 * BLOCK];
    fill_random(data, sizeof data, 1);
    for (int i = 0; i < 3; i++)
        put_member(a, '0', "member", data, sizeof data);
    put_zeros(a, 2 * BLOCK);
    char whole[14 * BLOCK];
    memcpy(whole, a->bytes.data, sizeof whole);
    for (size_t first = 0; first < 12; first += 4) {
        for (size_t count = 1; first + count < 12; count++) {
            memset(a->bytes.data + first * BLOCK, 0, count * BLOCK);
            assert_contains(listing_as(a, EFS_FORMAT_TAR), "goes on after the zeros");
            memcpy(a->bytes.data, whole, sizeof whole);
        }
    }
    put(a, "a signature", 11);
    assert_string_equal(listing_as(a, EFS_FORMAT_TAR), "member:1536");
    assert_contains(notes(a->index), "are ignored");
    a->bytes.length = sizeof whole;
    put_zeros(a, EFS_MIB - sizeof whole);
    assert_string_equal(listing_as(a, EFS_FORMAT_TAR), "member:1536");
    assert_contains(notes(a->index), "unless that is padding");
    put_zeros(a, 4 * EFS_MIB);
    assert_contains(listing_as(a, EFS_FORMAT_TAR), "unfinished download");
}

static void changed_headers_give_an_error_or_a_sound_index(void **state)
{
    struct archive *a = *state;
    put_everything(a);
    unsigned refused = 0, trials = 10000;
    for (uint64_t seed = 0; seed < trials; seed++) {
        uint64_t random = seed;
        char *block = a->bytes.data + next_random(&random) % (a->bytes.length / BLOCK) * BLOCK;
        char saved[BLOCK];
        memcpy(saved, block, BLOCK);
        bool header = efs_tar_is_header(block);
        mutate(block, header ? BLOCK : 100, &random);
        if (header)
            seal(block);
        int rc = make_index(a, EFS_FORMAT_TAR);
        assert_true(rc == 0 || rc == -EBADMSG);
        refused += rc < 0;
        memcpy(block, saved, BLOCK);
    }
    assert_in_range(refused, trials / 50, trials / 2);
    a->bytes.data[2 * BLOCK] ^= 1;
    assert_contains(listing_as(a, EFS_FORMAT_TAR), "at byte 1024: a header's checksum is wrong");
}

static void what_grows_has_a_ceiling(void **state)
{
    struct archive *a = *state;
    a->limit_bytes = EFS_KIB;
    put_everything(a);
    assert_contains(listing_as(a, EFS_FORMAT_TAR), "raise --memory");
    efs_buffer_clear(&a->bytes);
    put_member(a, 'x', "pax", NULL, 2 * EFS_KIB);
    assert_contains(listing_as(a, EFS_FORMAT_TAR), "header at byte 0 is too large");
}

static void small_members_are_read_through_and_large_ones_hopped(void **state)
{
    struct archive *a = *state;
    for (int i = 0; i < 300; i++)
        put_member(a, '0', "image", NULL, i % 100 == 99 ? 2 * EFS_MIB : 100000);
    assert_int_equal(make_index(a, EFS_FORMAT_TAR), 0);
    assert_in_range(a->misses, 1, 3);
    assert_true(a->reports >= 300);

    efs_buffer_clear(&a->bytes);
    for (int i = 0; i < 8; i++) {
        put_member(a, '0', "video", NULL, 4 * EFS_MIB);
        put_member(a, '0', "json", NULL, 3000);
        put_member(a, '0', "txt", NULL, 100);
    }
    assert_int_equal(make_index(a, EFS_FORMAT_TAR), 0);
    assert_in_range(a->fetched_bytes, 1, 16 * MISS_BYTES);
}

static void names_promise_formats(void **state)
{
    bool certain;
    (void)state;
    assert_true(efs_format_by_name("a.H5ad", &certain) == EFS_FORMAT_HDF5 && certain);
    assert_true(efs_format_by_name("a.mat", &certain) == EFS_FORMAT_HDF5 && !certain);
    assert_true(efs_format_by_name("a.npz", &certain) == EFS_FORMAT_ZIP && certain);
    assert_int_equal(efs_format_by_name("a.h5.tar", &certain), EFS_FORMAT_TAR);
    assert_int_equal(efs_format_by_name("a.tar.Z", &certain), EFS_FORMAT_COMPRESSED_TAR);
    assert_int_equal(efs_format_by_name("a.gz", &certain), EFS_FORMAT_NONE);
    assert_int_equal(efs_format_by_name("guitar", &certain), EFS_FORMAT_NONE);
}

static void a_user_block_is_found_in_one_more_round_trip(void **state)
{
    struct archive *a = *state;
    assert_int_equal(format_of(a, "empty.h5"), EFS_FORMAT_NONE);
    put_zeros(a, EFS_MIB + 8);
    assert_int_equal(format_of(a, "a.h5"), EFS_FORMAT_NONE);
    assert_int_equal(a->misses, 1);
    for (size_t at = 0; at <= EFS_MIB; at = at ? at * 2 : 256) {
        memcpy(a->bytes.data + at, HDF5_SIGNATURE, sizeof HDF5_SIGNATURE);
        assert_int_equal(format_of(a, "data"), at == 256 ? EFS_FORMAT_NONE : EFS_FORMAT_HDF5);
        a->bytes.data[at] = 0;
    }
    efs_buffer_clear(&a->bytes);
    put_text(a, '0', "first.h5", HDF5_SIGNATURE);
    assert_int_equal(format_of(a, "data"), EFS_FORMAT_TAR);
}

static void gzip_in_place(struct archive *a)
{
    uint8_t packed[2048];
    z_stream z = {.next_in = (void *)a->bytes.data,
                  .avail_in = a->bytes.length,
                  .next_out = packed,
                  .avail_out = sizeof packed};
    assert_int_equal(deflateInit2(&z, 6, Z_DEFLATED, 31, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&z, Z_FINISH), Z_STREAM_END);
    deflateEnd(&z);
    efs_buffer_clear(&a->bytes);
    put(a, packed, z.total_out);
}

static void the_bytes_say_whether_a_tar_is_compressed(void **state)
{
    struct archive *a = *state;
    put_text(a, '0', "BZh", "data");
    assert_int_equal(format_of(a, "a.tgz"), EFS_FORMAT_TAR);
    assert_string_equal(listing_as(a, EFS_FORMAT_COMPRESSED_TAR), "BZh:4");
    gzip_in_place(a);
    assert_int_equal(format_of(a, "data"), EFS_FORMAT_COMPRESSED_TAR);
    assert_contains(listing_as(a, EFS_FORMAT_TAR),
                    "gzip, which cannot be read by range; decompress");
    gzip_in_place(a);
    assert_int_equal(format_of(a, "data.gz"), EFS_FORMAT_NONE);
    assert_int_equal(format_of(a, "data.tar"), EFS_FORMAT_COMPRESSED_TAR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        archive_test(every_kind_of_header_is_understood),
        archive_test(a_cut_is_an_error_or_between_members_a_note),
        archive_test(zeros_in_place_of_members_are_no_end),
        archive_test(changed_headers_give_an_error_or_a_sound_index),
        archive_test(what_grows_has_a_ceiling),
        archive_test(small_members_are_read_through_and_large_ones_hopped),
        cmocka_unit_test(names_promise_formats),
        archive_test(a_user_block_is_found_in_one_more_round_trip),
        archive_test(the_bytes_say_whether_a_tar_is_compressed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
