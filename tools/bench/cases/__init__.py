"""Everything that the benchmark measures."""

from bench.cases import archives, bulk, hdf5, indexing, listing, reading, training

CASES = [
    *training.CASES,
    *reading.CASES,
    *bulk.CASES,
    *listing.CASES,
    *hdf5.CASES,
    *indexing.CASES,
    *archives.CASES,
]
