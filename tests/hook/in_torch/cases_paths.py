"""From an index to a file, and from a file to its mount."""

import os
import random
from pathlib import Path
from unittest import mock

import numpy
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset, random_split
from torchvision.datasets import DatasetFolder, ImageFolder
from world import load, loader_of, paths_of, seeded


def _expect_followed(world, dataset, seed=0):
    world.expect_followed(lambda: list(loader_of(dataset, 4, shuffle=True)), seed)


def _nest(rng, leaves, depth):
    if depth == 0:
        return rng.choice(leaves)
    inner = _nest(rng, leaves, depth - 1)
    kind = rng.randrange(3)
    if kind == 0:
        empty = Subset(leaves[0], [])
        return ConcatDataset([inner, empty, _nest(rng, leaves, rng.randrange(depth))])
    if kind == 1:
        return random_split(inner, [2, len(inner) - 2], seeded(rng.randrange(99)))[1]
    indices = [rng.randrange(-len(inner), len(inner)) for _ in range(25)]
    containers = (list, tuple, numpy.array, torch.tensor, lambda i: list(torch.tensor(i)))
    return Subset(inner, rng.choice([range(1, len(inner)), *(c(indices) for c in containers)]))


def random_nestings_over_two_mounts_and_local_disk(world):
    roots = [world.mount("a").path, world.mount("a2").path / "sub", world.directory / "a3"]
    leaves = [world.folder(root, size) for root, size in zip(roots, (20, 31, 17))]
    for seed in range(60):
        rng = random.Random(seed)
        try:
            _expect_followed(world, _nest(rng, leaves, rng.randint(1, 4)) + leaves[0], seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error


def image_folder_subclass_is_read_only_by_the_loader(world):
    calls = []

    class WithPaths(ImageFolder):
        def __getitem__(self, index):
            calls.append(index)
            return (*super().__getitem__(index), self.samples[index][0])

    mount = world.mount()
    world.folder(mount.path, 12)
    dataset = WithPaths(mount.path, loader=load, is_valid_file=bool)
    read = [sample[2] for batch in loader_of(dataset, 5, shuffle=True) for sample in batch]
    assert mount.finished() == read
    assert sorted(calls) == list(range(12))


def ways_to_spell_a_root(world):
    mount = world.mount("deep/mnt")
    world.folder(mount.path / "train", 9)
    (mount.path / "other").mkdir()
    (world.directory / "link").symlink_to("deep/mnt/train")
    (world.directory / "link2").symlink_to(world.directory / "link")
    for directory, root in [
        (world.directory, "deep/mnt/train"),
        (world.directory, Path("deep/mnt/train")),
        (world.directory, "./deep//mnt/other/../train/"),
        (world.directory, "link2"),
        (world.directory, "link/../train"),  # the parent of where the link leads
        (mount.path / "train", "."),
        (mount.path / "other", "../../mnt/train"),
        ("/", f"/{mount.path}/train"),
    ]:
        os.chdir(directory)
        _expect_followed(world, DatasetFolder(root, load, (".x",)))


def one_class_of_many_is_a_link_to_the_mount(world):
    mount = world.mount()
    world.folder(mount.path, 3)
    local = world.directory / "local"
    world.folder(local, 60)
    (local / "c0-linked").symlink_to(mount.path / "c1")
    dataset = DatasetFolder(local, load, (".x",))
    dataset.samples.insert(0, dataset.samples[0])  # out of step with the samples that are probed
    _expect_followed(world, dataset)


def links_inside_a_mount_are_left_to_it(world):
    mount = world.mount()
    world.folder(mount.path / "deep/train", 9)
    (mount.path / "link").symlink_to("deep/train")
    for root, planned in ("link", "link"), ("link/../train", "deep/train"):
        read = paths_of(loader_of(DatasetFolder(f"{mount.path}/{root}", load, (".x",))))
        assert mount.plans[-1].paths == [path.replace("deep/train", planned) for path in read]


def odd_names(world):
    mount = world.mount("a b\tc\nd\\040é\udcff\r")
    dataset = world.folder(mount.path, 6)
    dataset.samples.append((mount.path / "c0" / "\udcfe \n.x", 0))
    _expect_followed(world, dataset)


def mounts_that_appear_later_or_are_covered(world):
    dataset = world.folder(world.directory / "mnt", 9)
    loader = loader_of(dataset, 4)
    read = paths_of(loader)
    mount = world.mount()
    list(loader)
    assert mount.finished() == read
    world.mount("mnt/c1", kind="tmpfs")
    list(loader)
    assert mount.plans[1].paths == [path for path in read if "/c1/" not in path]


def no_system_call_for_each_file(world):
    mount = world.mount()
    dataset = world.folder(mount.path, 3000) + world.folder(world.directory / "local", 3000)
    with mock.patch("os.lstat", wraps=os.lstat) as lstat:
        list(loader_of(dataset, 100, shuffle=True))
    assert len(mount.finished()) == 3000
    assert 0 < lstat.call_count < 60


def silence_about_what_is_not_on_a_mount(world):
    local = world.folder(world.directory / "mnt-not", 9)
    list(loader_of([1, 2, 3]))  # unknown, but there is no mount yet
    mount = world.mount()
    list(loader_of(local, sampler=iter([2, 1])))
    list(loader_of(Subset(local, {0: 4})))
    list(loader_of(TensorDataset(torch.zeros(4)), shuffle=True))
    assert mount.requests == 0


def a_part_on_a_mount_is_followed_beside_a_list(world):
    dataset = ConcatDataset([world.folder(world.mount().path, 9), [(("elsewhere", 0.0), 0)] * 5])
    _expect_followed(world, dataset)


def links_to_single_files_are_followed(world):
    mount = world.mount()
    world.folder(mount.path, 3)
    (world.directory / "farm/c").mkdir(parents=True)
    (world.directory / "farm/c/0.x").symlink_to(mount.path / "c0/0.x")
    _expect_followed(world, DatasetFolder(world.directory / "farm", load, (".x",)))
