"""Everything that the benchmark measures."""

from bench.cases import bulk, listing, reading, training

CASES = [*training.CASES, *reading.CASES, *bulk.CASES, *listing.CASES]
