"""save_arrow.py IMAGES DIRECTORY: saves class folders as a Hugging Face dataset."""

import sys

from datasets import load_dataset

if __name__ == "__main__":
    images, directory = sys.argv[1:]
    load_dataset("imagefolder", data_dir=images, split="train").save_to_disk(directory)
