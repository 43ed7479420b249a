"""Ultralytics' training dataset and loader, as its DetectionTrainer builds them."""

from __future__ import annotations

from ultralytics import settings
from ultralytics.cfg import get_cfg
from ultralytics.data import build_dataloader, build_yolo_dataset
from ultralytics.utils import YAML
from ultralytics.utils.torch_utils import init_seeds

from bench.compat.pipelines.epoch import WORKERS, Epoch, run

IMAGE_SIDE = 256
STEP_SECONDS = 0.040

settings.update(sync=False)


def train(epoch: Epoch) -> None:
    options = get_cfg(overrides={"imgsz": IMAGE_SIDE, "workers": WORKERS, "seed": epoch.seed})
    init_seeds(options.seed, deterministic=options.deterministic)
    # The trainer has check_det_dataset do this, which also downloads a font.
    data = YAML.load(epoch.root / "data.yaml")
    data.update(names=dict(enumerate(data["names"])), nc=len(data["names"]), channels=3)
    dataset = build_yolo_dataset(options, str(epoch.root / data["train"]), options.batch, data)
    loader = build_dataloader(dataset, options.batch, options.workers, shuffle=True, device="cpu")
    for batch in loader:
        epoch.step(batch["img"], batch["cls"], batch["bboxes"], seconds=STEP_SECONDS)
    loader.close()


if __name__ == "__main__":
    run(train, "ultralytics")
