"""The checks that need torch, which the tests' own process does not import."""

import pickle
import random

import numpy as np
import torch
from hook.rules import CLASSES, Custom, draw, files, labels, listed, names, predicted
from torch.utils.data import ConcatDataset, Subset

# isort: split
from epochfs_hook.fit.adapters import known_paths
from epochfs_hook.fit.paths import fit_paths


def check(dataset):
    rules = fit_paths(dataset, {i: dataset[i] for i in draw(dataset, 3, 0)})
    indices = range(len(dataset))
    assert predicted(rules, dataset, indices) == [dataset[i] for i in indices]
    assert predicted(rules, dataset, [torch.tensor(4)]) == [dataset[4]]


rng = random.Random(0)
torch.manual_seed(0)
whole = ConcatDataset([listed(rng, 200, "/a"), listed(rng, 300, "/b/c")])
for order in (torch.randperm(500)[:400], torch.randperm(500)[:400].tolist()):
    check(Custom(400, lambda s, i: s.subset[i], subset=Subset(whole, order)))

# The parts of a concatenation may be wrappers themselves.
pool = listed(rng, 500, "/d")
shuffled = torch.randperm(500).tolist()
splits = [Subset(pool, shuffled[:200]), Subset(pool, shuffled[200:])]
joined = ConcatDataset([Custom(len(s), lambda s, i: s.inner[i], inner=s) for s in splits])
check(Custom(500, lambda s, i: s.inner[i], inner=Subset(joined, torch.randperm(500).tolist())))

check(
    Custom(
        300,
        lambda s, i: [f"/d/{s.classes[s.y[i]]}/{s.names[i]}.jpg"],
        classes=CLASSES,
        y=torch.tensor(labels(rng, 300)),
        names=names(rng, 300),
        model=torch.nn.Linear(2, 2),
    )
)

paths = files(rng, 50)
pickles = [pickle.dumps({"file_name": path, "boxes": torch.ones(4)}) for path in paths]
packed = Custom(
    50,
    None,
    _lst=torch.from_numpy(np.frombuffer(b"".join(pickles), np.uint8).copy()),
    _addr=torch.tensor([len(each) for each in pickles]).cumsum(0),
)
assert known_paths(Custom(50, None, _lst=packed, _copy=False))(range(50)) == [[p] for p in paths]
