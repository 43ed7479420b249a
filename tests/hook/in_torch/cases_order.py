"""The order that mounts are told is the order that is read, and the script sees no difference."""

import itertools
import os
import random
import sys
from functools import partial

import epochfs_hook
import numpy
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from world import load_without_drawing, loader_of, paths_of, seeded


class Renamed(RandomSampler):
    pass


def weights(size):
    return [1 + index % 7 for index in range(size)]


def shared(tensor):
    """Else sending an index to a worker moves the storage, on another thread, as it is read."""
    return tensor.share_memory_()


SAMPLERS = {
    "sequential": lambda d, g: SequentialSampler(d),
    "random": lambda d, g: RandomSampler(d, generator=g),
    "subclass": lambda d, g: Renamed(d, generator=g),
    "fewer": lambda d, g: RandomSampler(d, num_samples=len(d) // 2, generator=g),
    "more": lambda d, g: RandomSampler(d, num_samples=2 * len(d) + 5, generator=g),
    "replacement": lambda d, g: RandomSampler(d, True, len(d) + 45, generator=g),
    "subset": lambda d, g: SubsetRandomSampler(list(range(1, len(d), 2)), g),
    "subset array": lambda d, g: SubsetRandomSampler(numpy.arange(3, len(d)), g),
    "subset tensor": lambda d, g: SubsetRandomSampler(shared(torch.arange(3, len(d))), g),
    "weighted": lambda d, g: WeightedRandomSampler(weights(len(d)), len(d) + 9, generator=g),
    "weighted once": lambda d, g: WeightedRandomSampler(weights(len(d)), len(d) - 3, False, g),
    "distributed": lambda d, g: DistributedSampler(d, 4, 3, seed=5),
    "distributed cut": lambda d, g: DistributedSampler(d, 4, 1, drop_last=True),
    "distributed in order": lambda d, g: DistributedSampler(d, 3, 2, shuffle=False),
    "list": lambda d, g: random.Random(1).sample(range(len(d)), len(d)),
    "range": lambda d, g: range(len(d) - 1, -3, -1),
    "array": lambda d, g: numpy.arange(len(d))[::-1],
    "tensor": lambda d, g: shared(torch.randperm(len(d), generator=g)),
}
BATCHINGS = {
    "batches": lambda s: dict(sampler=s, batch_size=4),
    "drop_last": lambda s: dict(sampler=s, batch_size=4, drop_last=True),
    "batch_sampler": lambda s: dict(batch_sampler=BatchSampler(s, 5, False)),
    "unbatched": lambda s: dict(sampler=s, batch_size=None),
}


def epochs(dataset, sampler, own_generator, batching, count=2, **options):
    generator = seeded(7) if own_generator else None
    sampler = SAMPLERS[sampler](dataset, generator)
    loader = loader_of(dataset, generator=generator, **BATCHINGS[batching](sampler), **options)
    batches = []
    for epoch in range(count):
        if isinstance(sampler, DistributedSampler):
            sampler.set_epoch(epoch)
        batches += loader
    if generator:
        # Puts the generator's last state where compare() sees it.
        torch.manual_seed(torch.randint(1 << 30, (), generator=generator) + torch.randint(99, ()))
    return batches


def _check_all(world, dataset, combinations, **options):
    for seed, combination in enumerate(combinations):
        try:
            script = partial(epochs, dataset, *combination, **options)
            world.expect_followed(script, seed, plans=options.get("count", 2))
        except AssertionError as error:
            raise AssertionError(f"{combination}, seed {seed}") from error


def every_sampler_without_workers(world):
    dataset = world.folder(world.mount().path, 37)
    _check_all(world, dataset, itertools.product(SAMPLERS, (False, True), BATCHINGS))


def _in_rotation():
    return zip(SAMPLERS, itertools.cycle((False, True, True)), itertools.cycle(BATCHINGS))


def every_sampler_with_workers(world):
    _check_all(world, world.folder(world.mount().path, 37), _in_rotation(), num_workers=1, count=1)


def every_sampler_with_persistent_workers(world):
    dataset = world.folder(world.mount().path, 37)
    _check_all(world, dataset, _in_rotation(), num_workers=2, persistent_workers=True)


def epochs_longer_than_a_window(world):
    dataset = world.folder(world.mount().path, 4200, loader=load_without_drawing)
    names = ("random", "replacement", "subset", "weighted", "distributed", "list")
    _check_all(world, dataset, [(name, True, "batch_sampler") for name in names], count=1)


def spawned_and_forkserver_workers(world):
    mount = world.mount()
    dataset = world.folder(mount.path, 37)
    for method in ("spawn", "forkserver"):
        options = dict(num_workers=1, persistent_workers=True, multiprocessing_context=method)
        mount.plans.clear()
        read = paths_of(epochs(dataset, "random", False, "batches", **options))
        assert [plan.paths for plan in mount.plans] == [read[:37], read[37:]]


def published_orders_for_seed_42(world):
    mount = world.mount()
    dataset = world.folder(mount.path, 10)
    torch.manual_seed(42)
    loader = loader_of(dataset, 3, shuffle=True, num_workers=1, persistent_workers=True)
    for order in ([8, 0, 9, 1, 4, 5, 6, 3, 2, 7], [4, 3, 2, 6, 7, 5, 0, 8, 1, 9]):
        iter(loader)
        assert mount.plans[-1].paths == [dataset.samples[index][0] for index in order]


def more_ranks_than_samples(world):
    dataset = world.folder(world.mount().path, 3)
    world.expect_followed(
        lambda: list(loader_of(dataset, sampler=DistributedSampler(dataset, 8, 7)))
    )


def batches_given_as_a_list(world):
    dataset = world.folder(world.mount().path, 20)
    for batches in ([[3, 1], [4], [15, 9, 2]], numpy.arange(12).reshape(3, 4)):
        world.expect_followed(lambda b=batches: list(loader_of(dataset, batch_sampler=b)), plans=1)


def an_empty_epoch_opens_no_plan(world):
    mount = world.mount()
    assert list(loader_of(world.folder(mount.path, 5), 8, shuffle=True, drop_last=True)) == []
    assert mount.requests == 0


def abandoned_epochs(world):
    dataset = world.folder(world.mount().path, 50)

    def script(options):
        loader = loader_of(dataset, 4, shuffle=True, generator=seeded(3), **options)
        return [batch for count in (3, 1, 99) for batch in itertools.islice(loader, count)]

    for options in ({}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}):
        world.expect_followed(partial(script, options), plans=3)


def validation_inside_training(world):
    train = world.folder(world.mount("train").path, 40)
    validation = world.folder(world.mount("validation").path, 9)

    def script(workers):
        batches = []
        for step, batch in enumerate(loader_of(train, 4, shuffle=True, num_workers=workers)):
            batches.append(batch)
            if step % 4 == 0:
                batches += loader_of(validation, 4, num_workers=workers)
        return batches

    for workers in (0, 1):
        world.expect_followed(partial(script, workers))


def zipped_loaders_plan_once(world):
    datasets = [world.folder(world.mount(name).path, 40) for name in "ab"]

    def script():
        pairs = zip(*(loader_of(dataset, 4, shuffle=True) for dataset in datasets))
        return [batch for pair in pairs for batch in pair]

    world.expect_followed(script, plans=1)


def generator_used_before_the_first_batch(world):
    dataset = world.folder(world.mount().path, 40)

    def script(name):
        iterator = iter(loader_of(dataset, 4, sampler=SAMPLERS[name](dataset, None)))
        torch.rand(5)
        return list(iterator)

    for name in ("random", "subset", "weighted"):
        world.expect_followed(partial(script, name), plans=1)


def generator_used_while_workers_start(world):
    mount = world.mount()
    dataset = world.folder(mount.path, 40)
    # The first request falls between the prediction and the sampler's first draw.
    mount.before_request = lambda op: len(mount.plans) or torch.rand(1)
    read = paths_of(loader_of(dataset, 4, shuffle=True, num_workers=1))
    wrong, right = mount.plans
    assert wrong.paths != read and wrong.closed and wrong.position == 0
    assert right.paths == read


def sampler_changed_after_iter(world):
    dataset = world.folder(world.mount().path, 40)

    def late_set_epoch():
        sampler = DistributedSampler(dataset, 2, 0)
        iterator = iter(loader_of(dataset, 4, sampler=sampler))
        sampler.set_epoch(5)
        return list(iterator)

    def list_reversed_halfway():
        order = list(range(40))
        iterator = iter(loader_of(dataset, 4, sampler=order))
        batches = [next(iterator), next(iterator)]
        order.reverse()
        return batches + list(iterator)

    world.expect_followed(late_set_epoch, plans=2)
    world.expect_followed(list_reversed_halfway, plans=2)


def shared_generator_between_permutations(world):
    dataset = world.folder(world.mount().path, 50)

    def script(workers):
        sampler = RandomSampler(dataset, num_samples=130, generator=torch.default_generator)
        loader = loader_of(dataset, 8, sampler=sampler, num_workers=workers)
        return [batch for batch in loader if torch.rand(()) < 1]

    for workers in (0, 2):
        world.expect_followed(partial(script, workers), plans=3)


def shared_generator_at_every_batch_leaves_what_is_drawn(world):
    mount = world.mount()
    dataset = world.folder(mount.path, 50)
    sampler = RandomSampler(dataset, True, 640, generator=torch.default_generator)
    world.expect_followed(lambda: list(loader_of(dataset, 32, sampler=sampler)), plans=5)
    world.expect_message("order keeps changing")


def real_generators_never_change_within_the_hook(world):
    """Not even for a moment, since another thread may be drawing from them."""
    dataset = world.folder(world.mount().path, 9)
    own = seeded(1)
    package = os.path.dirname(epochfs_hook.__file__)
    at_entry, unchanged = [], []

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(package):
            return None
        states = [own.get_state(), torch.get_rng_state()]
        if event == "call" and not frame.f_back.f_code.co_filename.startswith(package):
            at_entry[:] = states
        unchanged.append(all(map(torch.equal, states, at_entry)))
        return trace

    for name, generator in itertools.product(("more", "subset", "weighted"), (own, None)):
        sys.settrace(trace)
        try:
            list(loader_of(dataset, 8, sampler=SAMPLERS[name](dataset, generator)))
        finally:
            sys.settrace(None)
    assert len(unchanged) > 1000 and all(unchanged)
