"""Datasets whose paths need no example: pickled records, and registered resolvers."""

import gc
import itertools
import pickle
import random
import signal
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
from hook.rules import Custom, files, predicted

# isort: split
from epochfs_hook import report, resolvers
from epochfs_hook.fit.adapters import known_paths
from epochfs_hook.fit.paths import fit_paths

PATHS = files(random.Random(0), 90)
MASKS = [path.replace("images", "masks") for path in PATHS]
BOTH = [list(pair) for pair in zip(PATHS, MASKS)]
unpickled = []


def note_unpickling():
    unpickled.append(True)


class Box:
    def __reduce__(self):
        return note_unpickling, ()


def shaped(**attributes):
    return Custom(0, lambda s, i: pytest.fail("a sample was asked for"), **attributes)


def records(image, mask, first=0, last=90):
    extras = {"boxes": [Box(), np.ones(4)], "depth_path": None, "height": 480}
    return [{image: path, mask: Path(other), **extras} for path, other in BOTH[first:last]]


def packed(entries):
    pickles = [pickle.dumps(entry, protocol=4) for entry in entries]
    return np.frombuffer(b"".join(pickles), np.uint8), np.cumsum([len(each) for each in pickles])


def mmengine(first=0, last=90):
    buffer, ends = packed(records("img_path", "seg_map_path", first, last))
    return shaped(data_list=[], serialize_data=True, data_bytes=buffer, data_address=ends)


def detectron2(form):
    entries = records("file_name", "sem_seg_file_name")
    held = dict(zip(("_lst", "_addr"), packed(entries)))
    held = {"old": held, "new": {"_lst": shaped(**held)}, "plain": {"_lst": entries}}[form]
    return shaped(_dataset=shaped(**held, _copy=False), _map_func=abs)


def concatenated():
    parts = [mmengine(0, 40), mmengine(40, 90)]
    return shaped(datasets=parts, cumulative_sizes=[40, 90], _fully_initialized=True)


BALANCED = sorted([*range(90), *range(0, 90, 4)])
SHAPES = {
    "mmengine": (mmengine, range(90)),
    "unserialized": (
        lambda: shaped(serialize_data=False, data_list=records("img_path", "seg_map_path")),
        range(90),
    ),
    "concatenated": (concatenated, range(90)),
    "repeated": (lambda: shaped(dataset=concatenated(), times=2, _ori_len=90), [*range(90)] * 2),
    "balanced": (lambda: shaped(dataset=mmengine(), repeat_indices=BALANCED), BALANCED),
    **{form: (lambda form=form: detectron2(form), range(90)) for form in ("old", "new", "plain")},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_records_name_their_paths_and_examples_tell_which_are_read(shape):
    make, order = SHAPES[shape]
    dataset, indices = make(), range(len(order))
    assert known_paths(dataset)(indices) == [BOTH[k] for k in order]
    rules = fit_paths(dataset, {i: [PATHS[order[i]]] for i in (4, 61, indices[-1])})
    assert predicted(rules, dataset, indices) == [[PATHS[k]] for k in order]
    assert not unpickled


def test_detectron2s_iterable_wrappers_are_looked_through():
    iterable = types.SimpleNamespace(dataset=detectron2("new"), sampler=None, shard_sampler=True)
    assert known_paths(types.SimpleNamespace(dataset=iterable, _buckets=[]))([7]) == [BOTH[7]]


def test_a_damaged_record_or_a_bad_index_has_no_paths():
    dataset = mmengine()
    dataset.data_bytes = dataset.data_bytes.copy()
    dataset.data_bytes[dataset.data_address[4]] = 0xFF
    assert known_paths(dataset)([5, 6, 90, "x"]) == [[], BOTH[6], [], []]


def test_other_datasets_are_not_known():
    loop = shaped(_ori_len=3)
    loop.dataset = loop
    for dataset in ([1], shaped(), shaped(data_bytes=3), shaped(dataset=mmengine()), loop):
        assert known_paths(dataset) is None


@pytest.mark.parametrize(
    ("answer", "extents"),
    [
        (None, []),
        ("/a", [("/a", 0, 0)]),
        ((Path("/a"), np.int64(5), 7), [("/a", 5, 7)]),
        (("/a", b"/b", "/c"), [("/a", 0, 0), ("/b", 0, 0), ("/c", 0, 0)]),
        (iter(["/a", None, ("/b", 1, 2)]), [("/a", 0, 0), ("/b", 1, 2)]),
        (itertools.repeat("/a"), [("/a", 0, 0)] * 4096),
    ],
)
def test_the_answers_of_a_resolver(answer, extents):
    dataset = shaped()
    resolvers.register(dataset, lambda dataset, index: answer)
    assert resolvers.resolver_of(dataset)([0]) == [extents]


def test_a_datasets_resolver_beats_its_classes_and_does_not_keep_it_alive():
    base = type("Base", (), {})
    derived = type("Derived", (base,), {})
    dataset = derived()
    assert resolvers.resolver_of(dataset) is None
    resolvers.register(base, lambda dataset, index: f"/class/{index}")
    resolvers.register(dataset, lambda dataset, index: "/own")
    assert resolvers.resolver_of(dataset)([1]) == [[("/own", 0, 0)]]
    assert resolvers.resolver_of(derived())([1]) == [[("/class/1", 0, 0)]]
    reference = weakref.ref(dataset)
    del dataset
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "bad", [lambda: 1 / 0, lambda: 5, lambda: ("/a", -1, 2), lambda: ("/a", 1)]
)
def test_a_failing_resolver_is_reported_once_and_costs_only_that_sample(bad, capsys, monkeypatch):
    monkeypatch.setattr(report, "_said", set())
    dataset = shaped()
    resolvers.register(dataset, lambda dataset, index: bad() if index else "/a")
    assert resolvers.resolver_of(dataset)([1, 0, 2]) == [[], [("/a", 0, 0)], []]
    assert capsys.readouterr().err.count("the resolver of dataset Custom failed") == 1


def test_what_a_signal_handler_raises_in_a_resolver_reaches_the_script():
    def handler(*_):
        raise TimeoutError

    dataset = shaped()
    resolvers.register(dataset, lambda dataset, index: signal.raise_signal(signal.SIGUSR1))
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            resolvers.resolver_of(dataset)([0])
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_a_resolver_must_be_callable():
    with pytest.raises(TypeError, match="function of"):
        resolvers.register(shaped(), "/a")
