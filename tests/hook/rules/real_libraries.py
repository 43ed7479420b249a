"""Rules against libraries that Debian lacks. `make compat` runs these."""

import json
import random

import datasets
import mmengine.dataset as mm
import pandas as pd
import pyarrow as pa
import pytest
from hook.rules import CLASSES, ROOT, Custom, draw, files, labels, names, predicted
from pycocotools.coco import COCO

# isort: split
from epochfs_hook.fit.adapters import known_paths
from epochfs_hook.fit.paths import fit_paths

N = 500
PATHS = files(random.Random(0), N)


def check(dataset, paths_of):
    rules = fit_paths(dataset, {i: paths_of(i) for i in draw(dataset, 3, 0)})
    indices = range(len(dataset))
    assert predicted(rules, dataset, indices) == list(map(paths_of, indices))


@pytest.mark.parametrize("shuffled", [False, True])
def test_an_image_column(shuffled):
    dataset = datasets.Dataset.from_dict({"image": PATHS, "label": labels(random.Random(0), N)})
    dataset = dataset.cast_column("image", datasets.Image(decode=False))
    if shuffled:
        dataset = dataset.shuffle(seed=1).select(range(400))
    check(dataset, lambda i: [dataset[i]["image"]["path"]])


def test_a_class_label_in_a_wrapper():
    rng = random.Random(0)
    table = datasets.Dataset.from_dict({"name": names(rng, N), "label": labels(rng, N)})
    table = table.cast_column("label", datasets.ClassLabel(names=CLASSES)).shuffle(seed=2)

    def sample(s, i):
        row = s.table[i]
        return [f"{ROOT}/{CLASSES[row['label']]}/{row['name']}.jpg"]

    dataset = Custom(N, sample, table=table)
    check(dataset, dataset.__getitem__)


def test_an_arrow_table_in_chunks():
    table = pa.concat_tables([pa.table({"path": PATHS[:99]}), pa.table({"path": PATHS[99:]})])
    check(Custom(N, None, table=table), lambda i: [PATHS[i]])
    check(Custom(N, None, frame=table.to_pandas(types_mapper=pd.ArrowDtype)), lambda i: [PATHS[i]])


def test_coco(tmp_path):
    images = [{"id": 7 * n + 9, "file_name": path[1:]} for n, path in enumerate(PATHS)]
    (tmp_path / "a.json").write_text(json.dumps({"images": images[::-1], "annotations": []}))
    coco = COCO(tmp_path / "a.json")
    check(Custom(N, None, coco=coco, ids=sorted(coco.imgs)), lambda i: [PATHS[i]])


class Images(mm.BaseDataset):
    def load_data_list(self):
        return [{"img_path": path, "label": n % 50 // 49} for n, path in enumerate(PATHS)]

    def get_cat_ids(self, index):
        return [self.get_data_info(index)["label"]]


@pytest.mark.parametrize(
    "make",
    [
        Images,
        lambda: Images(serialize_data=False),
        lambda: mm.ConcatDataset([Images(indices=200), Images()]),
        lambda: mm.RepeatDataset(Images(), 3),
        lambda: mm.ClassBalancedDataset(Images(), 0.5),
    ],
)
def test_mmengine(make):
    dataset = make()
    expected = [[dataset[i]["img_path"]] for i in range(len(dataset))]
    assert known_paths(dataset)(range(len(dataset))) == expected
    check(dataset, expected.__getitem__)
