"""The ways in which scripts get from an index to paths. Each function makes a seeded dataset."""

import bisect
import collections
import csv
import dataclasses
import itertools
import os
from pathlib import Path

import numpy as np
import pandas as pd

from . import CLASSES, ROOT, Custom, files, labels, listed, names

N = 600
ZOO = {}


def case(make):
    ZOO[make.__name__] = make
    return make


@dataclasses.dataclass
class Item:
    label: int
    path: Path


class Slotted:
    __slots__ = ("path", "unset")

    def __init__(self, path):
        self.path = path


Pair = collections.namedtuple("Pair", "path label")


@case
def containers(rng):
    kind = rng.choice(
        [
            list,
            tuple,
            np.array,
            lambda paths: np.array(paths, dtype=object),
            lambda paths: np.array(paths, dtype="S"),
            lambda paths: dict(enumerate(paths)),
            lambda paths: list(map(Path, paths)),
            lambda paths: list(map(os.fsencode, paths)),
            lambda paths: list(np.array(paths)),
            pd.Series,
        ]
    )
    paths = kind(files(rng, N))
    return Custom(N, lambda s, i: [os.fsdecode(s.paths[i])], y=labels(rng, N), paths=paths)


@case
def records(rng):
    make, path_of = rng.choice(
        [
            (lambda path: (path, 1), lambda record: record[0]),
            (lambda path: Pair(path, 1), lambda record: record.path),
            (lambda path: Item(1, Path(path)), lambda record: record.path),
            (Slotted, lambda record: record.path),
            (lambda path: {"a": {"b": [path]}}, lambda record: record["a"]["b"][0]),
        ]
    )
    return Custom(N, lambda s, i: [str(path_of(s.data[i]))], data=list(map(make, files(rng, N))))


@case
def relative(rng):
    paths = files(rng, N, rng.choice(["data", "./data", "../data", "data/"]))
    return Custom(N, lambda s, i: [os.path.normpath(f"{ROOT}/run/{s.paths[i]}")], paths=paths)


@case
def behind_a_link(rng):
    paths = [p.replace("/dog/", "/dog/a/b/") for p in files(rng, N, "/home/me/link")]
    return Custom(N, lambda s, i: [s.paths[i].replace("/home/me/link", ROOT)], paths=paths)


@case
def voc(rng):
    def sample(s, i):
        return [f"{s.root}/JPEGImages/{s.ids[i]}.jpg", f"{s.root}/Masks/{s.ids[i]}.png"]

    return Custom(N, sample, root=Path(ROOT), ids=names(rng, N))


@case
def monai(rng):
    data = [
        {"image": [f"{ROOT}/{n}/{n}_{kind}.nii.gz" for kind in ("t1", "t2")], "label": f"/l/{n}.gz"}
        for n in names(rng, N)
    ]
    return Custom(N, lambda s, i: [*s.data[i]["image"], s.data[i]["label"]], data=data)


@case
def timm(rng):
    samples = list(zip(files(rng, N), labels(rng, N)))
    reader = Custom(N, lambda s, i: [s.samples[i][0]], root=ROOT, samples=samples)
    return Custom(N, lambda s, i: s.reader[i], reader=reader, _consecutive_errors=0)


@case
def yolo_labels(rng):
    paths = files(rng, N // 2) + files(rng, N // 2, "/other/images_2/deep")

    def sample(s, i):
        label = "/labels/".join(s.im_files[i].rsplit("/images/", 1)).rsplit(".", 1)[0] + ".txt"
        return [s.im_files[i], label]

    return Custom(N, sample, im_files=paths, imgsz=640)


@case
def cityscapes(rng):
    cities = [CLASSES[label] for label in labels(rng, N)]
    paths = [
        f"{ROOT}/leftImg8bit/train/{city}/{city}_{n:06d}_000019_leftImg8bit.png"
        for n, city in enumerate(cities)
    ]

    def sample(s, i):
        mask = s.paths[i].replace("_leftImg8bit", "_gtFine_labelIds")
        return [s.paths[i], mask.replace("leftImg8bit", "gtFine")]

    return Custom(N, sample, paths=paths)


@case
def stem_and_name(rng):
    paths = [p if rng.random() < 0.8 else p[:-3] + "jpeg" for p in files(rng, N)]

    def sample(s, i):
        path = Path(s.paths[i])
        return [f"/depth/{path.stem}_d.npy", f"/small/{path.name}", str(path.with_suffix(".json"))]

    return Custom(N, sample, paths=paths)


@case
def directories_from_the_name(rng):
    ids = [f"{rng.getrandbits(64):016x}" for _ in range(N)]
    nets = [f"n{1000 + label}_{n}.JPEG" for n, label in enumerate(labels(rng, N))]

    def sample(s, i):
        key, net = s.ids[i], s.nets[i]
        return [f"{ROOT}/{key[:2]}/{key[2:4]}/{key}.jpg", f"{ROOT}/{net.split('_')[0]}/{net}"]

    return Custom(N, sample, ids=ids, nets=nets)


@case
def formatted_index(rng):
    sample = rng.choice(
        [
            lambda s, i: [f"{s.root}/{i + 1:06d}.jpg"],
            lambda s, i: [f"{s.root}/{i:05d}.png"],
            lambda s, i: [f"{s.root}/{str(i).zfill(5)}.png"],
            lambda s, i: [f"{s.root}/frame{i}.png"],
            lambda s, i: [f"{s.root}/{i // 1000:03d}/{i:08d}.jpg"],
            lambda s, i: [f"{s.root}/{i // 250}/{i % 250}.jpg"],
            lambda s, i: [f"{s.root}/{i + s.first}.jpg"],
        ]
    )
    return Custom(50_000, sample, root=ROOT, first=162_770)


@case
def label_directories(rng):
    classes = rng.choice([CLASSES, dict(enumerate(CLASSES)), range(len(CLASSES))])

    def sample(s, i):
        return [f"{s.root}/{s.classes[s.y[i]]}/{s.names[i]}.jpg"]

    y = np.array(labels(rng, N))
    return Custom(N, sample, root=ROOT, classes=classes, y=y, names=names(rng, N))


def frame(rng, count):
    y = labels(rng, count)
    return pd.DataFrame(
        {
            "score": [rng.random() for _ in y],
            "fold": [rng.randrange(5) for _ in y],
            "id": sorted(rng.sample(range(20 * count), count)),
            "name": names(rng, count),
            "y": y,
            "kind": pd.Categorical([CLASSES[label] for label in y]),
        }
    )


@case
def filtered_frame(rng):
    whole = frame(rng, N)
    part = whole[whole.fold != 0]
    sample = rng.choice(
        [
            lambda s, i: [f"{s.root}/{s.df.kind.iloc[i]}/{s.df.name.iloc[i]}.jpg"],
            lambda s, i: [f"{s.root}/{s.classes[s.df.y.iloc[i]]}/{s.df.id.iloc[i]:06d}.png"],
            lambda s, i: [f"{s.root}/fold{s.df.fold.iloc[i]}/{s.df.id.iloc[i]}.wav"],
            lambda s, i: [f"{s.root}/{s.df.index[i]}.png"],
        ]
    )
    return Custom(len(part), sample, root=ROOT, df=part, classes=CLASSES)


@case
def frame_by_label(rng):
    whole = frame(rng, N).set_index("id")
    if rng.random() < 0.5:
        shuffled = whole.reset_index().sample(frac=1, random_state=rng.randrange(99))
        return Custom(N, lambda s, i: [f"{ROOT}/{s.df.loc[i, 'name']}.jpg"], df=shuffled)
    ids = rng.sample(list(whole.index), N // 2)
    return Custom(N // 2, lambda s, i: [f"/d/{s.df.loc[s.ids[i], 'name']}.jpg"], df=whole, ids=ids)


@case
def csv_rows(rng):
    lines = [f"{7 * n},{CLASSES[label]}" for n, label in enumerate(labels(rng, N))]
    rows = list(csv.DictReader(["id,kind", *lines]))

    def sample(s, i):
        return [f"{ROOT}/{s.rows[i]['kind']}/{int(s.rows[i]['id']):06d}.jpg"]

    return Custom(N, sample, rows=rows)


@case
def record_array(rng):
    table = frame(rng, N)[["id", "name"]].to_records(index=False)
    table = table if rng.random() < 0.5 else np.array(table.tolist(), dtype="i8,U32")
    return Custom(N, lambda s, i: ["/d/{}/{}.jpg".format(*s.table[i])], table=table)


@case
def coco(rng):
    ids = rng.sample(range(500_000), N)
    index = type("COCO", (), {})()
    index.dataset = {"images": [], "info": {"year": 2017, "description": "COCO"}}
    index.anns = {n: {"image_id": key, "category_id": n % 80} for n, key in enumerate(ids)}
    index.imgs = {
        key: {"license": 3, "file_name": f"{name}.jpg", "height": 480, "width": 640, "id": key}
        for key, name in zip(ids, names(rng, N))
    }
    index.dataset["images"] = list(index.imgs.values())
    index.imgToAnns = collections.defaultdict(list)

    def sample(s, i):
        return [f"{s.root}/{s.coco.imgs[s.ids[i]]['file_name']}"]

    return Custom(N, sample, root=ROOT, coco=index, ids=sorted(ids))


@case
def keyed_by_name(rng):
    keys = names(rng, N)
    by_key = dict(zip(keys, files(rng, N)))
    return Custom(N, lambda s, i: [s.by_key[s.keys[i]]], by_key=by_key, keys=keys)


@case
def frames_of_videos(rng):
    videos = [files(rng, 40, f"/v/{n}") for n in range(15)]
    clips = list(itertools.product(range(15), range(40)))
    rng.shuffle(clips)
    return Custom(N, lambda s, i: [s.v[s.clips[i][0]][s.clips[i][1]]], v=videos, clips=clips)


@case
def wide_rows(rng):
    rows = [[f"{name}.jpg", *(rng.choice((-1, 1)) for _ in range(40))] for name in names(rng, N)]
    rows = rng.choice([rows, np.array(rows, dtype=object), [dict(enumerate(row)) for row in rows]])
    return Custom(N, lambda s, i: [f"{ROOT}/{s.rows[i][0]}"], rows=rows)


@case
def edited_names(rng):
    paths = [f"{ROOT}/train/case.{name}_img.tif" for name in names(rng, N)]
    edit = rng.choice(
        [
            lambda path: path[:-4] + "_mask.png",
            lambda path: path + ".npy",
            lambda path: path.replace("_img", "_seg"),
            lambda path: path.replace("train", "train_masks").replace(".tif", ".gif"),
            lambda path: path.replace("case", "truth"),
            lambda path: os.path.dirname(path) + "/gt_" + os.path.basename(path),
        ]
    )
    return Custom(N, lambda s, i: [s.paths[i], edit(s.paths[i])], paths=paths)


@case
def a_directory_for_each_sample(rng):
    def sample(s, i):
        case = s.cases[i]
        return [f"{case}/imaging.nii.gz", f"{case}/{case.name}_seg.nii.gz"]

    return Custom(N, sample, cases=[Path(ROOT, name) for name in names(rng, N)])


@case
def zipped(rng):
    parts = [listed(rng, N, "/a"), listed(rng, N // 3, "/b")]

    def sample(s, i):
        return [path for part in s.parts for path in part[i % len(part)]]

    return Custom(N, sample, parts=parts)


@case
def settings(rng):
    config = collections.OrderedDict(data={"root": "./sets//v2/", "split": "train", "size": 224})

    def sample(s, i):
        data = s.config["data"]
        return [os.path.normpath(f"/run/{data['root']}/{data['split']}/{s.ids[data['split']][i]}")]

    return Custom(N, sample, config=config, ids={"val": names(rng, N), "train": names(rng, N)})


@case
def labels_by_name(rng):
    stems = names(rng, N)
    kinds = dict(zip(stems, (CLASSES[label] for label in labels(rng, N))))
    return Custom(N, lambda s, i: [f"/d/{s.of[s.ids[i]]}/{s.ids[i]}.png"], ids=stems, of=kinds)


def chosen(rng, inner):
    keep = rng.sample(range(len(inner)), len(inner) * 9 // 10)
    keep = rng.choice([keep, sorted(keep), np.array(keep)])
    return Custom(len(keep), lambda s, i: s.dataset[s.indices[i]], dataset=inner, indices=keep)


def cycled(rng, inner):
    return Custom(3 * len(inner), lambda s, i: s.inner[i % len(s.inner)], inner=inner)


def stuttered(rng, inner):
    return Custom(4 * len(inner), lambda s, i: s.inner[i // s.times], inner=inner, times=4)


def offset(rng, inner):
    return Custom(len(inner) - 57, lambda s, i: s.inner[s.start + i], inner=inner, start=57)


def transformed(rng, inner):
    return Custom(len(inner), lambda s, i: s.base[i], base=inner, transform=abs)


def concatenation(parts):
    def sample(s, i):
        k = bisect.bisect_right(s.cumulative_sizes, i)
        return s.datasets[k][i - (s.cumulative_sizes[k - 1] if k else 0)]

    ends = list(itertools.accumulate(map(len, parts)))
    return Custom(ends[-1], sample, datasets=parts, cumulative_sizes=ends)


@case
def concatenated(rng):
    count = rng.choice([2, 3, 7])
    return concatenation([listed(rng, rng.randrange(50, 200), f"/d/{k}x") for k in range(count)])


@case
def concatenated_by_lengths(rng):
    def sample(s, i):
        for part in s.parts:
            if i < len(part):
                return part[i]
            i -= len(part)

    parts = [listed(rng, rng.randrange(50, 200), f"/d/{k}x") for k in range(5)]
    return Custom(sum(map(len, parts)), sample, parts=parts)


@case
def wrapped(rng):
    dataset = rng.choice([lambda rng: listed(rng, N), concatenated, coco, filtered_frame])(rng)
    wraps = rng.sample([chosen, cycled, stuttered, offset, transformed], 2)
    # Only its __len__ knows where a dataset with an offset ends, and so where a cycle restarts.
    for wrap in wraps[::-1] if wraps == [offset, cycled] else wraps:
        dataset = wrap(rng, dataset)
    return dataset


PLACES = {}


def place(make):
    PLACES[make.__name__] = make
    return make


def shards(rng, count=12):
    return [f"{ROOT}/{name}.npy" for name in names(rng, count)]


@place
def table_of_places(rng):
    rows = [(path, row) for path in shards(rng) for row in range(rng.randrange(30, 90))]
    return Custom(len(rows), lambda s, i: s.rows[i], rows=rows)


@place
def table_of_file_numbers(rng):
    rows = np.array([(k, 8 * row) for k in range(12) for row in range(rng.randrange(30, 90))])

    def sample(s, i):
        return s.files[s.rows[i][0]], int(s.rows[i][1])

    return Custom(len(rows), sample, files=shards(rng), rows=rows)


@place
def equal_files(rng):
    sample = rng.choice(
        [
            lambda s, i: (s.files[i // s.per_file], i % s.per_file),
            lambda s, i: (s.files[i // s.per_file], i % s.per_file * s.stride),
            lambda s, i: (f"{ROOT}/part-{i // 96:04d}.h5", i % 96),
            lambda s, i: (s.files[i % len(s.files)], i // len(s.files)),
        ]
    )
    return Custom(12 * 96, sample, files=shards(rng), per_file=96, stride=16)


@place
def cumulative_lengths(rng):
    ends = list(itertools.accumulate(rng.randrange(30, 90) for _ in range(12)))
    starts = rng.choice([list, np.array])([0, *ends])

    def sample(s, i):
        k = bisect.bisect_right(s.starts, i) - 1
        return s.files[k], int(i - s.starts[k]) * s.stride

    return Custom(ends[-1], sample, files=shards(rng), starts=starts, stride=rng.choice([1, 32]))


def windows(paths, lengths, window, stride, /, **attributes):
    """Only `attributes` say how long the files are."""

    def sample(s, i):
        for path, length in zip(paths, lengths):
            count = (length - s.window) // s.stride + 1
            if i < count:
                return path, i * s.stride
            i -= count

    size = sum((length - window) // stride + 1 for length in lengths)
    return Custom(size, sample, window=window, stride=stride, **attributes)


@place
def windows_by_lengths(rng):
    paths, lengths = shards(rng), [rng.randrange(300, 900) for _ in range(12)]
    window, stride = rng.choice([(1, 1), (16, 1), (16, 16), (16, 4)])
    return windows(paths, lengths, window, stride, files=paths, lengths=lengths)
