/* How views are cut into chunks. */
#include "tests/unit/scratch.h"

#include "cache/catalog/container.h"
#include "cache/fetch/grid.h"

static void chunks_tile_a_view_and_stay_within_bands(void **state)
{
    uint64_t random = 5;
    (void)state;
    for (int round = 0; round < 300; round++) {
        struct efs_index_view spec = {.band_bytes = 1000 + next_random(&random) % 60000};
        spec.period_bytes = spec.band_bytes + next_random(&random) % (round % 2 ? 1 : 200000);
        spec.size_bytes = spec.period_bytes + next_random(&random) % 900000;
        struct efs_view view = {.object = {.size_bytes = spec.size_bytes, .role = EFS_ROLE_VIEW},
                                .spec = &spec};
        uint64_t at = 0, last = efs_grid_index(&view.object, spec.size_bytes - 1);
        for (uint64_t index = 0; index <= last; index++) {
            struct efs_range chunk = efs_grid_chunk(&view.object, index);
            if (chunk.length == 0)
                continue;
            struct efs_range band = efs_grid_band(&view.object, at);
            assert_int_equal(chunk.offset, at);
            assert_in_range(chunk.length, 1, EFS_FINE_CHUNK_BYTES);
            assert_int_equal(band.offset % spec.period_bytes % spec.band_bytes, 0);
            assert_in_range(at + chunk.length, band.offset + 1, band.offset + band.length);
            assert_int_equal(efs_grid_index(&view.object, at), index);
            at += chunk.length;
            assert_int_equal(efs_grid_index(&view.object, at - 1), index);
        }
        assert_int_equal(at, spec.size_bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(chunks_tile_a_view_and_stay_within_bands)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
