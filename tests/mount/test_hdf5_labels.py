"""--labels and --classes on HDF5 files."""

import io
import os

import h5py
import numpy as np
import pytest
from mount.source_checks import noise, refusal
from PIL import Image


def pixels(*shape):
    return np.frombuffer(noise(int(np.prod(shape))), np.uint8).reshape(shape)


def encode(image, kind):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, kind)
    return stream.getvalue()


def classes(directory):
    return {path.name: sorted(os.listdir(path)) for path in directory.iterdir()}


def write(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def test_image_folder_trains_on_every_layout(mount, tmp_path):
    from torchvision.datasets import ImageFolder

    colour, grey, labels = pixels(12, 5, 7, 3), pixels(12, 5, 7), np.arange(12) % 3
    encoded = [encode(image, "PNG") for image in colour]
    wanted = {"grey": grey, "grey last": grey, "grey first": grey, "ambiguous": pixels(12, 3, 7, 3)}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(labels=labels, last=colour, grey=grey, ambiguous=wanted["ambiguous"])
        file.update({"grey last": grey[..., None], "grey first": grey[:, None]})
        file["first"] = planes = colour.transpose(0, 3, 1, 2)
        file.create_dataset("chunked", data=planes, chunks=(5, 2, 4, 7), compression="gzip")
        file["padded"] = np.array(encoded)
        rows = file.create_dataset("encoded", (12,), h5py.vlen_dtype(np.uint8))
        for row, data in enumerate(encoded):
            rows[row] = np.frombuffer(data, np.uint8)
        mixed = file.create_dataset("mixed", (12,), h5py.vlen_dtype(np.uint8))
        mixed[0] = np.frombuffer(encode(colour[0], "JPEG"), np.uint8)
        mixed[3] = rows[3]
        file["link"] = h5py.SoftLink("last")
        file.update(floats=colour.astype("f4"), features=pixels(12, 100))
        file.update({"other/images": file["last"], "other/labels": labels + 5})
    root = mount(tmp_path / "a.h5", "--labels", "labels").path
    for name in ("last", "first", "chunked", "padded", "encoded", "link", *wanted):
        folder = ImageFolder(root / f"{name}.by-label")
        assert folder.classes == ["0", "1", "2"] and len(folder) == 12
        for (path, _), (image, label) in zip(folder.samples, folder):
            row = int(os.path.basename(path)[:2])
            assert label == labels[row]
            assert image == Image.fromarray(wanted.get(name, colour)[row]).convert("RGB"), path
    assert classes(root / "first.by-label")["1"] == ["01.ppm", "04.ppm", "07.ppm", "10.ppm"]
    assert classes(root / "grey first.by-label")["2"][0] == "02.pgm"
    assert classes(root / "mixed.by-label")["0"] == ["00.jpg", "03.png", "06.bin", "09.bin"]
    assert sorted(classes(root / "other/images.by-label")) == ["5", "6", "7"]
    assert not (root / "floats.by-label").exists() and not (root / "features.by-label").exists()


def test_labels_as_people_store_them(mount, tmp_path):
    animals = h5py.enum_dtype({"cat": 1, "3": 2}, ">i2")
    cases = [
        (np.array([-1, 300, -1], ">i2"), ["-1", "300", "-1"]),
        (np.array([[2**64 - 1], [0], [7]], "u8"), [str(2**64 - 1), "0", "7"]),
        (np.array([[1, 2, 1]], "u1"), ["1", "2", "1"]),
        (np.array([1, 0, 1], "u1").reshape(3, 1, 1, 1), ["1", "0", "1"]),
        (np.array([-0.0, 0.0, 1e6], ">f4"), ["0", "0", "1000000"]),
        (np.array([True, False, True]), ["1", "0", "1"]),
        (np.array([1, 2, 3], animals), ["cat", "3", "%=3"]),
        (np.array([b"a/b", b"a%2Fb", b""]), ["a%2Fb", "a%252Fb", "%"]),
        (np.array(["..", "sea lion", "é\n"], h5py.string_dtype()), ["%2E%2E", "sea lion", "é%0A"]),
    ]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number, (labels, _) in enumerate(cases):
            file.update({f"{number}/y": labels, f"{number}/x": pixels(3, 2, 2)})
        file.update({"long/y": ["n" * 300, "n" * 301, "n" * 300], "long/x": pixels(3, 2, 2)})
        file.update({"misfit/y": [1, 2], "misfit/x": pixels(3, 2, 2)})
    mounted = mount(tmp_path / "a.h5", "--labels", "y")
    for number, (_, names) in enumerate(cases):
        files = mounted.path.glob(f"{number}/x.by-label/*/*")
        assert [path.parent.name for path in sorted(files, key=lambda path: path.name)] == names
    assert sorted(classes(mounted / "long/x.by-label").values()) == [["0.pgm", "2.pgm"], ["1.pgm"]]
    assert not (mounted / "misfit/x.by-label").exists() and "/misfit/y" in mounted.log()

    by_path = mount(tmp_path / "a.h5", "--labels", "/0/y")
    assert sorted(classes(by_path / "misfit/x.by-label")) == ["-1", "300"]


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (pixels(4, 2, 2), {"y": np.eye(4)}, "one-hot"),
        (pixels(4, 2, 2), {"y": [1, 2, 3]}, "/y has the shape (3), but /x has 4 rows"),
        (pixels(4, 2, 2), {"y": [1, 2, 2.5, 3]}, "row 2 of /y is 2.5"),
        (pixels(4, 2, 2), {"y": [1, np.nan, 2, 3]}, "row 1 of /y is nan"),
        (pixels(4, 2, 2), {"y": np.zeros(4, "i4,i4")}, "neither numbers"),
        (pixels(4, 2, 2), {"y/z": [1, 2, 3, 4]}, "/y is not a dataset"),
        (pixels(4, 2, 2), {"z": [1, 2, 3, 4]}, "no dataset /y"),
        (pixels(4, 2, 2, 4), {"y": [1, 2, 3, 4]}, "4 channels"),
        (np.zeros((4, 2, 2)), {"y": [1, 2, 3, 4]}, "no dataset holds images"),
    ],
)
def test_labels_that_do_not_fit_are_refused_by_cause(cli, tmp_path, images, labels, cause):
    path = write(tmp_path / "a.h5", x=images, **labels)
    assert cause in refusal(cli, tmp_path, path, "--labels", "y")


def test_classes_fetch_only_the_chunks_that_hold_a_wanted_row(mount, nginx, tmp_path):
    images, labels = pixels(200, 3, 100, 100), np.arange(200) // 20
    (tmp_path / "source").mkdir()
    with h5py.File(tmp_path / "source/a.h5", "w") as file:
        file["labels"] = labels
        file.create_dataset("images", data=images, chunks=(20, 3, 100, 100), compression="lzf")
    server = nginx(tmp_path / "source")
    mounted = mount(f"{server.url}a.h5", "--labels", "labels", "--classes", "2,7")
    found = classes(mounted / "images.by-label")
    assert found == {f"{c}": [f"{row:03}.ppm" for row in np.where(labels == c)[0]] for c in (2, 7)}
    for path in (mounted / "images.by-label").glob("*/*"):
        assert np.array_equal(Image.open(path), images[int(path.stem)].transpose(1, 2, 0))
    fetched = sum(request.body_bytes for request in server.data_requests())
    assert 0.2 * images.nbytes <= fetched < 0.3 * images.nbytes


@pytest.mark.parametrize(
    "names",
    [
        ("a/x", "a/y", "b/x", "b/y"),
        ("train_x", "train_y", "test_x", "test_y"),
        ("x/Training", "y/Training", "x/valid", "y/valid"),
        ("xTrain", "yTrain", "xVal", "yVal"),
    ],
)
def test_another_split_of_the_same_length_gets_no_classes(names, mount, tmp_path):
    images, labels, other_images, other_labels = names
    datasets = {images: pixels(4, 5, 7), other_images: pixels(4, 5, 7)}
    datasets.update({labels: [0, 0, 1, 1], other_labels: [1, 1, 0, 0]})
    mounted = mount(write(tmp_path / "a.h5", **datasets), "--labels", f"/{labels}")
    assert classes(mounted / f"{images}.by-label")["0"] == ["0.pgm", "1.pgm"]
    assert not (mounted / f"{other_images}.by-label").exists()
    assert f"/{other_images} seems to be of another split" in mounted.log()


def test_encoded_rows_keep_their_type(mount, tmp_path):
    kinds = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp", "TIFF": "tif", "BMP": "bmp"}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = [0] * len(kinds)
        rows = file.create_dataset("x", (len(kinds),), h5py.vlen_dtype(np.uint8))
        for row, kind in enumerate(kinds):
            rows[row] = np.frombuffer(encode(pixels(5, 7, 3), kind), np.uint8)
    found = classes(mount(tmp_path / "a.h5", "--labels", "y") / "x.by-label")
    assert found == {"0": [f"{row}.{ending}" for row, ending in enumerate(kinds.values())]}


def test_a_class_need_not_be_in_every_split_and_may_hold_a_comma(mount, tmp_path):
    datasets = {"a/x": pixels(2, 5, 7), "a/y": ["cat", "dog"]}
    datasets.update({"b/x": pixels(3, 5, 7), "b/y": ["cat", "dog", "x, y"]})
    mounted = mount(
        write(tmp_path / "a.h5", **datasets), "--labels", "y", "--classes", "cat,x%2C y"
    )
    assert classes(mounted / "a/x.by-label") == {"cat": ["0.pgm"]}
    assert classes(mounted / "b/x.by-label") == {"cat": ["0.pgm"], "x, y": ["2.pgm"]}


def test_a_class_of_one_row_chunks_decodes_no_other_row(mount, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = np.arange(100) % 10
        file.create_dataset("x", data=pixels(100, 32, 32, 3), chunks=(1, 32, 32, 3), compression=1)
    mounted = mount(tmp_path / "a.h5", "--labels", "y", "--classes", "3")
    assert len([path.read_bytes() for path in (mounted / "x.by-label/3").iterdir()]) == 10
    assert mounted.stats()["bytes_decoded"] == 10 * 32 * 32 * 3
