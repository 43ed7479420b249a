"""Datasets for the tests of rules. Each returns the paths, or the place, that it would read."""

import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "tools" / "hook"))

ROOT = "/mnt/efs-2/set_v1"
CLASSES = ["cat", "dog", "sea_lion", "n01440764", "ox"]


class Custom:
    """A dataset with these attributes, whose __getitem__ is `sample`, as if written in a class."""

    def __new__(cls, size, sample, **attributes):
        dataset = object.__new__(type("Custom", (cls,), {"__getitem__": sample}))
        vars(dataset).update(attributes)
        type(dataset).__len__ = lambda _: size
        return dataset


def names(rng, count):
    """Distinct stems, in one of the styles of well-known datasets."""
    numbers = sorted(rng.sample(range(10 * count), count))
    style = rng.choice(
        [
            lambda n: f"{n:012d}",
            lambda n: f"img_{n}",
            lambda n: f"20{7 + n % 5:02d}_{n:06d}",
            lambda n: f"{n * 0x9E3779B97F4A7C15 % 2**64:016x}",
            lambda n: f"ISIC-{n:07d}",
        ]
    )
    return list(map(style, numbers))


def labels(rng, count):
    drawn = [rng.randrange(len(CLASSES)) for _ in range(count)]
    return sorted(drawn) if rng.random() < 0.5 else drawn


def files(rng, count, root=ROOT):
    pairs = zip(labels(rng, count), names(rng, count))
    return [f"{root}/images/{CLASSES[label]}/{name}.jpg" for label, name in pairs]


def listed(rng, count, root=ROOT):
    paths = [path[1:] for path in files(rng, count, "")]
    return Custom(count, lambda s, i: [f"{s.root}/{s.paths[i]}"], root=root, paths=paths)


def predicted(rules, dataset, indices):
    """For each index, what all the rules give."""
    return [list(row) for row in zip(*(rule.paths(dataset, indices) for rule in rules))]


def draw(dataset, count, seed):
    return random.Random(seed).sample(range(len(dataset)), count)
