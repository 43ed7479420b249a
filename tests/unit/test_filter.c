/* Undoing single filters. */
#include "tests/unit/filter_fixture.h"

/* What h5py 3.16 and hdf5plugin store for (numpy.arange(75) // 6 * 259).astype("<u2"). */
static const struct {
    struct efs_filter filter;
    const char *hex;
} samples[] = {
    {{EFS_FILTER_DEFLATE, 1, {4}},
     "785e45c15b0600201440c1eaf62e222222a2fdaf317d9d19a5209ade3009ab6573ec9e237046aec49d790a6ffd"
     "1f492506c1"},
    {{EFS_FILTER_FLETCHER32, 0, {0}},
     "000000000000000000000000030103010301030103010301060206020602060206020602090309030903090309"
     "0309030c040c040c040c040c040c040f050f050f050f050f050f05120612061206120612061206150715071507"
     "1507150715071808180818081808180818081b091b091b091b091b091b091e0a1e0a1e0a1e0a1e0a1e0a210b21"
     "0b210b210b210b210b240c240c240cb511c1fb"},
    {{EFS_FILTER_LZF, 3, {4, 261, 150}},
     "010000e00100010301e00101010602e00101010903e00101010c04e00101010f05e00101011206e00101011507"
     "e00101011808e00101011b09e00101011e0ae0010101210be0010105240c240c240c"},
    {{EFS_FILTER_BLOSC, 7, {2, 2, 2, 150, 5, 1, 1}},
     "0201310296000000960000008a000000140000007200000011000100110301001106010011090100110c010011"
     "0f0100111201001115010011180100111b0100111e010011210100f20624242400000000000001010101010102"
     "020202020257001104010011050100016200210607010011080100016e00f001090a0a0a0a0a0a0b0b0b0b0b0b"
     "0c0c0c"},
    {{EFS_FILTER_LZ4, 1, {64}},
     "0000000000000096000000400000001e17000100260301020026060202002609030200250c04020050040f050f"
     "0500000022220f050200261206020026150702002618080200261b090200801e0a1e0a1e0a1e0a00000010661e"
     "0a1e0a210b020060240c240c240c"},
    {{EFS_FILTER_ZSTD, 1, {3}},
     "28b52ffd20965d0100f000000301060209030c040f051206150718081b091e0a210b240c240c240c0c44020700"
     "0000000000e440"},
    {{EFS_FILTER_BITSHUFFLE, 5, {0, 4, 2, 32, 0}},
     "c00ffcc0c0ff03c000f003ff0000fcff00000000000000000000000000000000c00ffcc000f0ff00000000ff00"
     "000000000000000000000000000000000000000ffcc00fff03c0ff0ffc00f00f00fffff0ffffff000000000000"
     "0000000000000ffcc00ff0ff00f0ffff00000000ffff00000000000000000000000000000000fc03030303fc00"
     "00fcff00ff00000000240c240c240c"},
    {{EFS_FILTER_BITSHUFFLE, 5, {0, 4, 2, 0, 2}},
     "0000000000000096000020000000005233c00ffc030022ff030300f30900f003ff0ffc00f0030000fcff0f00ff"
     "ff0300000000f0ff090000020010fc05000a020003450000390013ff0300400000ffff0600020200080c000f02"
     "0003500000000000240c240c240c"},
    {{EFS_FILTER_BITSHUFFLE, 6, {0, 4, 2, 48, 3, 3}},
     "0000000000000096000000600000003d28b52ffd2060a501000402c00ffcc00ffcc0ff03c0ff0300f003ff0ffc"
     "0000fcff0f00f0ff000ffcffffff0700390f009ea01af85c846a0d60062c18030000002f28b52ffd2030350100"
     "d0c00ffcc0ff0300f003ffff0000fc00c00ffc00f0ff000000ffff0400a0404a78dc112de705240c240c240c"},
};

static struct efs_filter_tools tools;

/* Returns the filter's error, or 1 if it gave anything but `plain`, or 0. */
static int undo(const struct efs_filter *filter, struct bytes stored, struct bytes plain,
                size_t capacity)
{
    uint8_t *in = memcpy(allocate(stored.length), stored.data, stored.length);
    struct efs_filter_job job = {in, stored.length, allocate(capacity), capacity, 0};
    int rc = efs_filter_undo(&tools, filter, &job, NULL);
    assert_true(rc < 0 || job.out_bytes <= capacity);
    if (rc == 0)
        rc = job.out_bytes != plain.length || memcmp(job.out, plain.data, plain.length) != 0;
    free(in);
    free(job.out);
    return rc;
}

static void real_writers_are_understood(void **state)
{
    (void)state;
    uint8_t plain[150], stored[200];
    for (size_t i = 0; i < sizeof plain; i++)
        plain[i] = i / 12 * 259 >> 8 * (i % 2);
    for (size_t i = 0; i < EFS_COUNT(samples); i++) {
        size_t length = strlen(samples[i].hex) / 2;
        for (size_t at = 0; at < length; at++)
            assert_int_equal(sscanf(samples[i].hex + 2 * at, "%2hhx", &stored[at]), 1);
        if (undo(&samples[i].filter, (struct bytes){stored, length},
                 (struct bytes){plain, sizeof plain}, sizeof plain) != 0)
            fail_msg("sample %zu", i);
    }
}

static void fletcher32_keeps_all_ones_and_takes_the_old_byte_order(void **state)
{
    (void)state;
    const struct efs_filter filter = {.id = EFS_FILTER_FLETCHER32};
    struct bytes ones = {memset(allocate(300004), 0xFF, 300004), 300004};
    assert_int_equal(undo(&filter, ones, (struct bytes){ones.data, 300000}, 300000), 0);
    free(ones.data);

    struct bytes plain = {(uint8_t[]){1, 2, 3}, 3};
    assert_int_equal(undo(&filter, (struct bytes){(uint8_t[]){1, 2, 3, 2, 4, 4, 5}, 7}, plain, 3),
                     0);
    assert_int_equal(undo(&filter, (struct bytes){(uint8_t[]){1, 2, 3, 4, 2, 5, 4}, 7}, plain, 3),
                     0);
    assert_int_equal(undo(&filter, (struct bytes){(uint8_t[]){1, 2, 3, 4, 5, 2, 4}, 7}, plain, 3),
                     -EBADMSG);
}

static void unknown_filters_and_settings_are_refused(void **state)
{
    (void)state;
    const struct efs_filter unknown[] = {
        {305, 0, {0}},
        {EFS_FILTER_SHUFFLE, 0, {4}},
        {EFS_FILTER_BITSHUFFLE, 5, {0, 4, 0, 0, 2}},
        {EFS_FILTER_BITSHUFFLE, 5, {0, 4, 2, 0, 4}},
    };
    struct bytes bytes = {(uint8_t[16]){0}, 16};
    for (size_t i = 0; i < EFS_COUNT(unknown); i++) {
        assert_false(efs_filter_known(&unknown[i]));
        assert_int_equal(undo(&unknown[i], bytes, bytes, 16), -ENOTSUP);
    }
}

/* Damage may go unseen without a checksum, but it must stay within the buffers. */
static void damage_and_undo(const struct efs_filter *filter, struct bytes stored,
                            struct bytes plain, uint64_t *seed)
{
    struct bytes cut = {stored.data, below(seed, stored.length)};
    if (efs_filter_compresses(filter))
        assert_int_not_equal(undo(filter, cut, plain, plain.length), 0);
    for (int i = 0; i < 8; i++) {
        uint8_t *byte = &stored.data[below(seed, efs_min(stored.length, i % 2 ? 24 : SIZE_MAX))];
        uint8_t sound = *byte;
        *byte ^= 1 << below(seed, 8);
        int rc = undo(filter, stored, plain, plain.length);
        assert_true(rc >= 0 || rc == -EBADMSG || rc == -ENOSPC || rc == -ENOTSUP);
        if (filter->id == EFS_FILTER_FLETCHER32)
            assert_int_equal(rc, -EBADMSG);
        *byte = sound;
    }
}

static void undoing_gives_back_what_was_filtered(void **state)
{
    (void)state;
    for (uint64_t number = 0; number < 1000; number++) {
        uint64_t seed = number, element_bytes = 1 + below(&seed, 20);
        struct efs_filter filter = random_filter(&seed, element_bytes);
        size_t length = element_bytes * (1 + below(&seed, number % 4 ? 200 : 3000));
        struct bytes plain = {allocate(length), length}, stored = {allocate(length), length};
        fill_mixed(plain.data, length, &seed);
        memcpy(stored.data, plain.data, length);
        if (apply_filter(&filter, &stored)) {
            if (undo(&filter, stored, plain, length) != 0 ||
                undo(&filter, stored, plain, length + 9) != 0 ||
                undo(&filter, stored, plain, below(&seed, length)) != -ENOSPC)
                fail_msg("seed %lu, filter %u", number, filter.id);
            damage_and_undo(&filter, stored, plain, &seed);
        }
        free(plain.data);
        free(stored.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_writers_are_understood),
        cmocka_unit_test(fletcher32_keeps_all_ones_and_takes_the_old_byte_order),
        cmocka_unit_test(unknown_filters_and_settings_are_refused),
        cmocka_unit_test(undoing_gives_back_what_was_filtered),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    efs_filter_free_tools(&tools);
    return failed;
}
