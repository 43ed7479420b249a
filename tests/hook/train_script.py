"""train_script.py SCENARIO ROOT...: plain PyTorch training that prints digests of what it saw."""

import hashlib
import json
import sys

import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Sampler, random_split
from torchvision import datasets, transforms


class EvensFirst(Sampler):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(sorted(range(self.size), key=lambda index: index % 2))


def loaders_for(scenario, dataset):
    if scenario == "split":
        # The rest is never read, and so must never be fetched.
        train, validation, _ = random_split(dataset, [0.5, 0.125, 0.375])
        return [
            DataLoader(train, 16, shuffle=True, num_workers=2, persistent_workers=True),
            DataLoader(validation, 16),
        ]
    assert scenario == "custom"
    return [DataLoader(dataset, 16, sampler=EvensFirst(len(dataset)), num_workers=2)]


def main(scenario, roots):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    transform = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()])
    dataset = ConcatDataset([datasets.ImageFolder(root, transform) for root in roots])
    loaders = loaders_for(scenario, dataset)
    model = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(3 * 16 * 16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches, samples = hashlib.sha256(), 0
    for loader in loaders * 2:
        for images, labels in loader:
            batches.update(images.numpy().tobytes() + labels.numpy().tobytes())
            samples += len(labels)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    weights = b"".join(weight.detach().numpy().tobytes() for weight in model.parameters())
    outcome = {
        "samples": samples,
        "batches": batches.hexdigest(),
        "weights": hashlib.sha256(weights).hexdigest(),
        "generator": hashlib.sha256(torch.get_rng_state().numpy().tobytes()).hexdigest(),
    }
    print(json.dumps(outcome))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
