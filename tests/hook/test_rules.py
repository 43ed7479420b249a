"""Rules from an index to paths, fitted to a few examples."""

import collections
import pickle
import random
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hook.rules import CLASSES, ROOT, Custom, draw, files, listed, names, predicted, zoo

# isort: split
from epochfs_hook.fit import formulas
from epochfs_hook.fit.paths import fit_paths, fit_places

SEEDS = 20


def fitted(dataset, indices):
    return fit_paths(dataset, {index: dataset[index] for index in indices})


def is_right(rules, dataset, indices):
    return predicted(rules, dataset, indices) == [dataset[index] for index in indices]


@pytest.mark.parametrize("name", zoo.ZOO)
def test_three_examples_are_nearly_always_enough(name):
    wrong = []
    for seed in range(SEEDS):
        dataset = zoo.ZOO[name](random.Random(seed))
        rules = pickle.loads(pickle.dumps(fitted(dataset, draw(dataset, 3, seed))))
        assert len(set(rules)) == len(rules)
        if not is_right(rules, dataset, draw(dataset, 30, -1)):
            wrong.append((seed, [rule.describe() for rule in rules]))
    assert len(wrong) <= 1, wrong


@pytest.mark.parametrize("name", zoo.PLACES)
def test_rows_of_many_files(name):
    wrong = []
    for seed in range(SEEDS):
        dataset = zoo.PLACES[name](random.Random(seed))
        rule = fit_places(dataset, {i: dataset[i] for i in draw(dataset, 3, seed)})
        others = draw(dataset, 30, -1)
        if not rule or rule.places(dataset, others) != [dataset[i] for i in others]:
            wrong.append((seed, rule and rule.describe()))
    assert len(wrong) <= 1, wrong


@pytest.mark.parametrize("name", sorted(zoo.ZOO.keys() - {"wrapped"}))
def test_the_first_three_samples_share_a_class_a_part_and_leading_digits(name):
    for seed in range(4):
        dataset = zoo.ZOO[name](random.Random(seed))
        rules = fitted(dataset, [0, 1, 2])
        assert is_right(rules, dataset, draw(dataset, 30, -1)), [r.describe() for r in rules]


def test_examples_from_one_file_say_nothing_of_the_others():
    dataset = zoo.cumulative_lengths(random.Random(0))
    assert fit_places(dataset, {i: dataset[i] for i in range(3)}) is None


def test_a_path_is_preferred_to_an_array_that_only_a_worker_has_opened(tmp_path):
    class Shards:
        def __init__(self):
            self.files = [str(tmp_path / name) for name in ("ant", "bee", "cow", "dog")]
            self.ends = [200, 450, 600, 900]
            self.arrays = {}

    worker = Shards()
    worker.arrays = {n: np.memmap(worker.files[n], "u1", "w+", shape=(9, 4)) for n in range(3)}
    places = {17: (0, 17), 333: (1, 133), 501: (2, 51)}
    rule = fit_places(worker, {i: (worker.files[n], row) for i, (n, row) in places.items()})
    assert rule.places(Shards(), [700]) == [(worker.files[3], 100)]


@pytest.mark.parametrize("kind", ["memmap", "view", "h5py"])
def test_files_that_are_known_only_by_open_arrays(tmp_path, kind):
    lengths = [50, 80, 33, 64, 71]
    paths = [str(tmp_path / name) for name in ("a", "k", "b7", "zz", "q")]
    arrays = []
    for path, length in zip(paths, lengths):
        if kind == "h5py":
            arrays.append(h5py.File(path, "w").create_dataset("x", (length, 4), "f4"))
        else:
            mapped = np.memmap(path, "f4", "w+", shape=(length, 4))
            arrays.append(mapped if kind == "memmap" else np.asarray(mapped))
    dataset = zoo.windows(paths, lengths, 8, 2, arrays=arrays)
    rule = fit_places(dataset, {i: dataset[i] for i in (3, 40, 120)})
    everything = range(len(dataset))
    assert rule.places(dataset, [*everything, 10**6]) == [
        *map(dataset.__getitem__, everything),
        None,
    ]


def test_a_table_that_is_in_order_today_may_be_shuffled_or_replaced():
    rng = random.Random(0)
    dataset = Custom(
        99, lambda s, i: [s.paths[s.order[i]]], paths=files(rng, 99), order=[*range(99)]
    )
    rules = fitted(dataset, [5, 40, 77])
    rng.shuffle(dataset.order)
    dataset.paths = files(rng, 99, "/elsewhere")
    assert is_right(rules, dataset, range(99))


def test_labels_that_start_like_the_index_are_no_order():
    y = [i % 10 for i in range(500)]
    dataset = Custom(500, lambda s, i: [s.paths[i]], y=y, paths=files(random.Random(0), 500))
    assert is_right(fitted(dataset, [0, 1, 2]), dataset, range(500))


@pytest.mark.parametrize("seed", range(10))
def test_extras_anywhere_in_a_sample_get_no_rule(seed):
    rng = random.Random(seed)
    dataset = zoo.voc(rng)
    examples = {}
    for index in draw(dataset, 3, seed):
        tiles = [index, *rng.sample(range(len(dataset)), rng.randrange(4))]
        rng.shuffle(tiles)
        examples[index] = [f"{ROOT}/palette.json", *(p for tile in tiles for p in dataset[tile])]
    assert is_right(fit_paths(dataset, examples), dataset, range(50))


def test_random_files_follow_no_rule():
    for seed in range(SEEDS):
        rng = random.Random(seed)
        dataset = rng.choice([zoo.voc, zoo.formatted_index, zoo.csv_rows])(rng)
        examples = {i: dataset[rng.randrange(len(dataset))] for i in draw(dataset, 3, -seed)}
        assert fit_paths(dataset, examples) == []


def test_an_index_that_is_a_tuple():
    paths = files(random.Random(0), 99)
    dataset = Custom(99, lambda s, key: [s.paths[key[1]]], paths=paths)
    (rule,) = fitted(dataset, [(64, 7), (32, 50), (64, 93)])
    assert rule.paths(dataset, [(16, np.int64(3)), 3, ()]) == [paths[3], None, None]


def test_each_unlike_part_of_a_concatenation_gets_its_own_rule():
    rng = random.Random(0)
    dataset = zoo.concatenation([listed(rng, 600), zoo.csv_rows(rng), zoo.keyed_by_name(rng)])
    rules = fitted(dataset, [5, 300, 511, 640, 800, 1100])
    assert is_right(rules, dataset, range(0, 1200, 7))
    assert rules[0].paths(dataset, [1300]) == [None]


def test_a_bad_index_or_entry_costs_only_its_own_path():
    dataset = listed(random.Random(0), 50)
    (rule,) = fitted(dataset, [1, 20, 30])
    dataset.paths[4] = None
    assert rule.paths(dataset, [4, 50, "x", None, [1], 2.5, 5]) == [None] * 6 + dataset[5]
    assert rule.paths(dataset, []) == []
    del dataset.paths
    assert rule.paths(dataset, [5]) == [None]


def test_none_of_the_datasets_code_runs_and_nothing_changes():
    calls = []

    class Spied:
        def __init__(self, **attributes):
            self.__dict__.update(attributes)

        def note(self, *arguments):
            calls.append(arguments)

        __getitem__ = __getattr__ = __len__ = __iter__ = __bool__ = __eq__ = __index__ = note
        __hash__ = __fspath__ = note
        lazy = __class__ = property(note)

    class SpiedList(list):
        __getitem__ = Spied.note

    paths = files(random.Random(0), 99)
    by_id = collections.defaultdict(list)
    by_id[7] = []
    stream = (path for path in paths)
    inner = Spied(paths=paths, odd=SpiedList(paths), many=[Spied() for _ in paths], by_id=by_id)
    dataset = Spied(inner=inner, stream=stream, few=[Spied(), Spied()], table={3: Spied()})
    (rule,) = fit_paths(dataset, {i: [paths[i], f"/extra/{i**3}"] for i in (3, 50, 98)})
    assert rule.paths(dataset, range(99)) == paths
    assert fit_places(dataset, {0: ("/a", 5), 1: ("/b", 77), 3: ("/c", 2)}) is None
    assert (calls, list(by_id), next(stream)) == ([], [7], paths[0])


def test_a_mapped_array_is_not_read(tmp_path):
    order = np.memmap(tmp_path / "order", "i8", "w+", shape=99)
    order[:] = random.Random(0).sample(range(99), 99)
    paths = files(random.Random(0), 99)
    for table in (order, np.asarray(order)):
        dataset = Custom(99, lambda s, i: [s.paths[s.order[i]]], paths=paths, order=table)
        assert fitted(dataset, [3, 50, 98]) == []


def test_tables_too_large_to_scan_or_copy():
    size = 10**12
    ids, y = range(7, 7 + 3 * size, 3), np.broadcast_to(np.int64(2), size)

    def sample(s, i):
        return [f"/d/{s.classes[s.y[i]]}/{s.ids[i]}.jpg"]

    empty = pd.DataFrame(index=pd.RangeIndex(1, size))
    dataset = Custom(size, sample, ids=ids, y=y, classes=CLASSES, frame=empty)
    assert is_right(fitted(dataset, [5, 10**9, 10**11]), dataset, [0, size - 1])


def test_torchs_wrappers_and_tensors():
    command = [sys.executable, "-m", "hook.rules.with_torch"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=120)


def tangle(rng):
    """Datasets that all hold each other, many tables of indices, and endless nesting."""
    parts = [Custom(99, lambda s, i: None) for _ in range(30)]
    nest = []
    nest += [nest, {"again": nest}]
    for part in parts:
        vars(part).update({f"inner{k}": other for k, other in enumerate(parts)}, nest=nest)
        vars(part).update({f"t{k}": rng.sample(range(99), 99) for k in range(8)}, n=7)
        part.records, part.names = [nest] * 99, names(rng, 99)
    return parts[0]


def test_work_is_bounded_in_a_tangle_of_objects(monkeypatch):
    made = []
    monkeypatch.setattr(formulas.Formula, "__new__", counted(formulas.Formula.__new__, made))
    examples = {
        i: [f"/d/{i**k % 1000003}_{'1_' * 500}" for k in range(2, 900)] for i in (3, 50, 98)
    }
    assert fit_paths(tangle(random.Random(0)), examples) == []
    assert 0 < len(made) < 5000


def counted(function, calls):
    return lambda *arguments: calls.append(None) or function(*arguments)
