"""Arrays whose rows all differ, a dataset to read them with, and checks of what was planned."""

from pathlib import Path

import h5py
import numpy
from torch.utils.data import DataLoader

SIEVE_BYTES = BLOCK_BYTES = 64 << 10
ROWS = 40
# Longer than libhdf5's sieve buffer, and no multiple of a page.
IMAGES = numpy.random.default_rng(0).integers(256, size=(ROWS, 3, 149, 151), dtype="u1")
LABELS = numpy.arange(ROWS) * 7


class Own:
    """A script's own dataset: item i is read(self, i), and the keywords are its attributes."""

    def __init__(self, size, read, **attributes):
        self.size, self.read = size, read
        vars(self).update(attributes)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.read(self, index)


def lazily(dataset, index):
    if dataset.file is None:
        dataset.file = h5py.File(dataset.path, "r")
    return dataset.file["images"][index]


def write_hdf5(path, **options):
    with h5py.File(path, "w", **options) as file:
        file["images"], file["labels"] = IMAGES, LABELS
    return path


def write_npy(path, array=IMAGES):
    numpy.save(path, array)
    return path


def as_bytes(batch):
    """Each sample becomes a list with the bytes of each of its arrays."""
    samples = [sample if isinstance(sample, tuple) else (sample,) for sample in batch]
    return [[numpy.asarray(part).tobytes() for part in sample] for sample in samples]


def epoch(dataset, **options):
    options.setdefault("shuffle", True)
    return [s for batch in DataLoader(dataset, 8, collate_fn=as_bytes, **options) for s in batch]


def second_epoch(mount, dataset, **options):
    """The first teaches the lesson. Only the plans of the second are kept."""
    epoch(dataset, **options)
    mount.plans.clear()
    return epoch(dataset, **options)


def planned(mount):
    """The bytes of each entry of the last plan."""
    plan = mount.plans[-1]
    assert plan.closed and plan.position == len(plan.paths)
    files = {path: Path(path).read_bytes() for path in set(plan.paths)}
    entries = [files[path][at : at + size] for path, (at, size) in zip(plan.paths, plan.ranges)]
    assert [len(entry) for entry in entries] == [size for _, size in plan.ranges]
    return entries


def expect_rows(world, mount, make_dataset, **options):
    """A second epoch's plan is the arrays read, in order, but for one block for small rows.

    Returns the blocks.
    """
    samples = world.compare(lambda: second_epoch(mount, make_dataset(), **options))
    assert len(mount.plans) == 1, (len(mount.plans), world.messages())
    parts, entries = [part for sample in samples for part in sample], planned(mount)
    assert [e for e in entries if len(e) >= 4096] == [part for part in parts if len(part) >= 4096]
    blocks = [entry for entry in entries if len(entry) < 4096]
    assert bool(blocks) == any(len(part) < 4096 for part in parts)
    return blocks
