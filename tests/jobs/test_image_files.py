"""Images in every container, against what Pillow makes of the same bytes."""

import io
import struct
import zlib

import numpy as np
import pytest
from data_files import (
    RECORD_MAGIC,
    encoded,
    levels,
    load,
    photo,
    record,
    refusal,
    tar,
    write,
    write_records,
)
from PIL import Image, ImageOps

FOLDER = {"format": "image_folder", "path": "photos"}
PAIRS = {"format": "image_pairs", "images": "images", "masks": "masks"}


def pillows(content, mode="RGB"):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert(mode), int)


def as_folder(folder, files):
    for i, content in enumerate(files):
        write(folder / f"photos/a/{i:03}.jpg", content)


def test_images_as_cameras_and_the_web_make_them(tmp_path):
    image = photo(37, 53)
    files = [
        *(encoded(image.convert(mode)) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        encoded(image.quantize(16), bits=4),
        *(encoded(image.convert(mode), "JPEG") for mode in ("L", "RGB", "CMYK")),
        encoded(image, "JPEG", progressive=True),
        encoded(image, "JPEG", subsampling=0, restart_marker_blocks=3),
        encoded(image, "JPEG") + b"a phone's trailer",
    ]
    as_folder(tmp_path, files)
    for ours, file in zip(levels(load(tmp_path, FOLDER)), files, strict=True):
        np.testing.assert_allclose(ours, pillows(file), atol=1)
    grey = levels(load(tmp_path, FOLDER | {"channels": 1}))
    np.testing.assert_allclose(grey[4, ..., 0], pillows(files[4], "L"), atol=0)


def test_white_is_one_at_sixteen_bits_and_grey_stays_grey(tmp_path):
    deep = np.arange(0, 65536, 257, dtype=np.uint16).reshape(16, 16)
    as_folder(tmp_path, [encoded(deep)])
    assert levels(load(tmp_path, FOLDER)).ravel().tolist() == list(range(256))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_one_photo_in_all_eight_orientations_is_upright(tmp_path, kind):
    upright = photo(48, 64)
    turns = Image.Transpose
    undone = [None, turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM]
    undone += [turns.TRANSPOSE, turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    files = []
    for orientation, turn in enumerate(undone, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        stored = upright if turn is None else upright.transpose(turn)
        files.append(encoded(stored, kind, exif=exif, quality=100, subsampling=0))
    as_folder(tmp_path, files)
    assert np.abs(levels(load(tmp_path, FOLDER)) - np.array(upright)).max() <= 4
    steps = [{"name": "resize", "size": 30}, {"name": "center_crop", "size": [20, 30]}]
    expected = np.array(upright.resize((40, 30), Image.BILINEAR))[5:25, 5:35]
    assert np.abs(levels(load(tmp_path, FOLDER, transforms=steps)) - expected).max() <= 4


def test_a_jpegs_crop_is_that_of_the_whole_image(tmp_path):
    """The same transforms run on Pillow's pixels, as an array."""
    files = [encoded(photo(75, 100), "JPEG", progressive=i % 2) for i in range(60)]
    as_folder(tmp_path, files)
    np.save(tmp_path / "x.npy", np.array([pillows(file) for file in files], np.uint8))
    for crop in (
        {"name": "random_crop", "size": [9, 21], "padding": 6},
        {"name": "random_resized_crop", "size": 64},
    ):
        steps = [crop, "horizontal_flip", "vertical_flip", "to_tensor"]
        whole = load(tmp_path, {"format": "npy", "inputs": "x.npy"}, transforms=steps)
        ours = load(tmp_path, FOLDER, transforms=steps)
        np.testing.assert_allclose(levels(ours), levels(whole), atol=1)


@pytest.mark.parametrize("size", [(150, 260), (70, 90), (31, 47), (9, 12), (333, 401)])
def test_resize_antialiases_as_pillow_does(tmp_path, size):
    noise = np.random.default_rng(0).integers(256, size=(203, 301, 3), dtype=np.uint8)
    files = [encoded(noise), encoded(photo(203, 301), "JPEG", quality=95)]
    as_folder(tmp_path, files)
    ours = levels(load(tmp_path, FOLDER, transforms=[{"name": "resize", "size": list(size)}]))
    png, jpeg = (Image.open(io.BytesIO(file)).resize(size[::-1], Image.BILINEAR) for file in files)
    np.testing.assert_allclose(ours[0], png, atol=1)
    # A JPEG is first reduced by its decoder.
    assert np.abs(ours[1] - jpeg).mean() < 2.5


@pytest.mark.parametrize("size", [(150, 260), (31, 47), (203, 90), (333, 401)])
def test_bicubic_resizing_is_pillows(tmp_path, size):
    soft = np.random.default_rng(0).integers(64, 192, size=(203, 301, 3), dtype=np.uint8)
    edge = np.where(np.arange(301)[:, None] < 150, np.zeros_like(soft), np.uint8(255))
    as_folder(tmp_path, [encoded(soft), encoded(edge)])
    step = {"name": "resize", "size": list(size), "interpolation": "bicubic"}
    expected = [Image.fromarray(image).resize(size[::-1], Image.BICUBIC) for image in (soft, edge)]
    np.testing.assert_allclose(levels(load(tmp_path, FOLDER, transforms=[step])), expected, atol=1)


def test_classes_are_folders_and_clutter_is_not(tmp_path):
    for level, name in enumerate(
        ["10/a.JPG", "2/deep/er/b.jpeg", "Cat/no_extension", "cat/c.png", "été/d.PNG"]
    ):
        write(tmp_path / "photos" / name, encoded(np.full((2, 2), level, np.uint8)))
    for name in (".ipynb_checkpoints/a.png", "cat/._c.png", "cat/.x/a.png", "__MACOSX/cat/c.png"):
        write(tmp_path / "photos" / name, b"junk")
    for name in ("cat/Thumbs.db", "cat/notes.txt", "README", ".DS_Store"):
        write(tmp_path / "photos" / name, b"junk")
    loaded = load(tmp_path, FOLDER)
    assert loaded["preparation"]["classes"] == ["10", "2", "Cat", "cat", "été"]
    assert loaded["target"].tolist() == levels(loaded)[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]

    write(tmp_path / "val/cat/a.png", encoded(photo(2, 2)))
    val = FOLDER | {"path": "val"}
    assert load(tmp_path, FOLDER, "eval", eval=val)["target"].tolist() == [3]
    write(tmp_path / "val/dog/a.png", encoded(photo(2, 2)))
    assert "dog/a.png: the training set has no class 'dog'" in refusal(tmp_path, FOLDER, eval=val)


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    small = encoded(photo(8, 8))
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"<html>404</html>", "not a JPEG, PNG"),
        (encoded(photo(40, 40), "GIF"), "a GIF image"),
        (encoded(photo(40, 40), "JPEG")[:-200], "cut short"),
        (encoded(photo(40, 40))[:-200], "cut short"),
        (encoded(photo(40, 40))[:-12], "cut short"),
        (encoded(photo(40, 40))[:-4] + bytes(4), "CRC error"),
        (encoded(photo(40, 40), "JPEG")[:640] + b"\xff\xd9", "premature end of data"),
        (huge_png(), "claims to be 60000x60000"),
    ],
    ids=range(9),
)
def test_a_bad_image_is_named_or_skipped(tmp_path, content, cause):
    as_folder(tmp_path, [encoded(photo(40, 40)), content, encoded(photo(40, 40))])
    steps = [{"name": "center_crop", "size": 2}]
    message = refusal(tmp_path, FOLDER, transforms=steps)
    assert "photos/a/001.jpg: " in message
    assert cause in message
    assert load(tmp_path, FOLDER, transforms=steps, on_error="skip")["weights"].tolist() == [
        1,
        0,
        1,
    ]


def test_images_of_different_sizes_need_a_transform(tmp_path):
    as_folder(tmp_path, [encoded(photo(20, 30)), encoded(photo(30, 20))])
    assert "the images differ in size" in refusal(tmp_path, FOLDER)
    shorter = {"name": "resize", "size": 10}
    assert "the images differ in size" in refusal(tmp_path, FOLDER, transforms=[shorter])
    crop = {"name": "random_crop", "size": 25}
    assert "000.jpg: a 25x25 crop does not fit" in refusal(tmp_path, FOLDER, transforms=[crop])


def test_masks_keep_their_palette_indices_and_move_with_their_images(tmp_path):
    random = np.random.default_rng(0)
    for i in range(20):
        labels = np.kron(random.integers(1, 5, size=(3, 4)), np.ones((16 + i, 16))).astype(np.uint8)
        mask = Image.fromarray(labels, "P")
        mask.putpalette(range(255, 0, -17))
        write(tmp_path / f"masks/city/{i}_gt.png", encoded(mask))
        write(tmp_path / f"images/city/{i}.PNG", encoded(labels * 50))
    pairs = PAIRS | {"mask_suffix": "_gt"}
    flips = ["horizontal_flip", "vertical_flip"]
    crop = {"name": "random_crop", "size": 40, "padding": 9, "mask_fill": -100}
    loaded = load(tmp_path, pairs, transforms=[crop, "to_tensor", *flips])
    assert set(loaded["target"].ravel()) == {-100, 1, 2, 3, 4}
    np.testing.assert_array_equal(np.maximum(loaded["target"], 0) * 50, levels(loaded)[..., 0])

    loaded = load(tmp_path, pairs, transforms=[{"name": "random_resized_crop", "size": 48}, *flips])
    assert set(loaded["target"].ravel()) == {1, 2, 3, 4}
    assert (loaded["target"] == np.rint(levels(loaded)[..., 0] / 50)).mean() > 0.97


def test_a_mask_that_does_not_fit_is_named(tmp_path):
    write(tmp_path / "images/a.jpg", encoded(photo(8, 8), "JPEG"))
    write(tmp_path / "masks/b.png", b"")
    assert "images/a.jpg: there is no mask with its stem" in refusal(tmp_path, PAIRS)
    write(tmp_path / "masks/a.png", encoded(photo(8, 8)))
    assert "masks/a.png: the colour #" in refusal(tmp_path, PAIRS)
    write(tmp_path / "masks/a.png", encoded(np.zeros((8, 9), np.uint8)))
    assert "the mask is 8x9, but its image is 8x8" in refusal(tmp_path, PAIRS)
    write(tmp_path / "masks/a.png", encoded(np.eye(8, dtype=np.uint8) * 255))
    assert (load(tmp_path, PAIRS | {"mask_threshold": 127})["target"] == np.eye(8)).all()


def flat(level):
    return encoded(np.full((2, 2), level, np.uint8))


def test_shards_group_their_files_by_name(tmp_path):
    long = "x" * 150
    first = [("b.cls", b"dog\n"), ("./a.JPG", flat(1)), ("b.png", flat(0)), ("./a.cls", b"cat")]
    first += [("._a.JPG", b"junk"), ("b.json", b"{}"), ("b.depth.png", flat(9))]
    write(tmp_path / "s-09.tar", tar(first))
    write(tmp_path / "s-10.tar", tar([(f"v1.0/{long}.png", flat(2)), (f"v1.0/{long}.cls", b"dog")]))
    shards = {"format": "webdataset", "path": "s-{09..10}.tar"}
    loaded = load(tmp_path, shards)
    assert levels(loaded)[:, 0, 0, 0].tolist() == [0, 1, 2]
    assert loaded["target"].tolist() == [1, 0, 1]

    assert "no file matches" in refusal(tmp_path, shards | {"path": "s-{09..11}.tar"})
    write(tmp_path / "s-10.tar", tar([("c.png", flat(2))]))
    assert "s-10.tar, sample c: it has no file .cls" in refusal(tmp_path, shards)
    assert load(tmp_path, shards, on_error="skip")["weights"].tolist() == [1, 1, 0]
    write(tmp_path / "s-10.tar", tar([("c.png", bytes(5000))])[:3000])
    assert "s-10.tar: it is cut short within c.png" in refusal(tmp_path, shards)


def test_records_in_several_parts_get_their_magic_word_back(tmp_path):
    pixels = np.frombuffer((RECORD_MAGIC + b"\1") * 12, np.uint8).reshape(1, 60)
    image = encoded(pixels, "PNG", compress_level=0)
    records = [record(image, 3), record(image, 1, number=0xCED7230A), record(image, 0)]
    # Pillow filters each row, so the word is looked for where it cannot be filtered away.
    assert records[1].count(RECORD_MAGIC) >= 2
    source = {"format": "recordio", "path": "a.rec"}
    write_records(tmp_path / "a.rec", records)
    for _ in ("with its .idx", "without"):
        loaded = load(tmp_path, source)
        assert (levels(loaded)[..., 0] == pixels).all()
        assert loaded["target"].tolist() == [3, 1, 0]
        (tmp_path / "a.idx").unlink(missing_ok=True)

    magic = struct.unpack("<f", RECORD_MAGIC)[0]
    write(tmp_path / "a.rec", record(image, [0.5, magic, 2, magic, magic]))
    assert load(tmp_path, source)["target"].tolist() == [[0.5, magic, 2, magic, magic]]
    write(tmp_path / "a.rec", b"".join(records)[:-30])
    assert "a.rec, record 2 at byte" in refusal(tmp_path, source)


def test_cifar(tmp_path):
    planes = np.random.default_rng(0).integers(256, size=(3, 3, 32, 32), dtype=np.uint8)
    write(tmp_path / "10.bin", b"".join(bytes([i]) + planes[i].tobytes() for i in range(3)))
    write(
        tmp_path / "100.bin", b"".join(bytes([i, 97 + i]) + planes[i].tobytes() for i in range(3))
    )
    write(tmp_path / "batches.meta.txt", "\n".join("abcdefghij") + "\n\n")
    ten = load(tmp_path, {"format": "cifar10", "path": "10.bin"})
    assert ten["preparation"]["classes"] == list("abcdefghij")
    fine = load(tmp_path, {"format": "cifar100", "path": "100.bin"})
    coarse = load(tmp_path, {"format": "cifar100", "path": "100.bin", "label": "coarse"})
    for loaded, first in ((ten, 0), (fine, 97), (coarse, 0)):
        np.testing.assert_array_equal(levels(loaded), planes.transpose(0, 2, 3, 1))
        assert loaded["target"].tolist() == [first, first + 1, first + 2]
    assert "not whole records" in refusal(tmp_path, {"format": "cifar10", "path": "100.bin"})


@pytest.mark.parametrize("ignored", [-100, 255])
def test_white_in_a_mask_is_neither_a_class_nor_ignored_until_a_key_says(job, ignored):
    write(job.folder / "images/a.png", encoded(photo(4, 4)))
    for name in ("a_mask", "a_mask_1"):
        write(job.folder / f"masks/{name}.png", encoded(np.tri(4, dtype=np.uint8) * 255))
    job.config["model"] = {"name": "unet", "channels": [2, 2], "outputs": 2, "batch_norm": False}
    job.config["data"] = {"train": PAIRS | {"mask_suffix": "_mask"}}
    job.config["loss"] = {"name": "cross_entropy", "ignore_index": ignored, "class_axis": 1}
    job.config["train"]["batch_size"] = 1
    assert "set 'mask_threshold: 127' to make it the label 1\n" in job.train(status=2).log
    assert "names lack 'mask_suffix': 1" in job.train("data.train.mask_threshold=127").log
