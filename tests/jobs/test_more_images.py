"""WebP, TIFF and BMP, colour masks, compressed shards, and warps and policies against Pillow."""

import gzip
import io
import tarfile

import numpy as np
import pytest
from data_files import encoded, levels, load, photo, refusal, tar
from PIL import Image, ImageEnhance, ImageOps

FOLDER = {"format": "image_folder", "path": "photos"}
PAIRS = {"format": "image_pairs", "images": "images", "masks": "masks"}
PHOTO = photo(37, 45)


def put(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)


def turned():
    exif = Image.Exif()
    exif[0x112] = 6
    return {"exif": exif}


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("BMP", mode, {}) for mode in ("1", "L", "P", "RGB")],
        *[("WEBP", "RGB", options) for options in ({}, {"lossless": True}, turned())],
        *[("TIFF", mode, {"compression": "tiff_lzw"}) for mode in ("1", "L", "P", "RGB", "CMYK")],
        ("TIFF", "RGB", turned()),
        ("TIFF", "RGB", {"big_tiff": True}),
    ],
)
def test_an_image_is_what_pillow_shows_and_one_cut_short_is_refused(tmp_path, kind, mode, options):
    content = encoded(PHOTO.convert(mode), kind, **options)
    put(tmp_path, f"photos/a/1.{kind}", content)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    np.testing.assert_array_equal(levels(load(tmp_path, FOLDER | {"channels": 3}))[0], expected)
    put(tmp_path, f"photos/a/1.{kind}", content[: len(content) // 2])
    assert "cut short" in refusal(tmp_path, FOLDER)


def test_a_tiff_keeps_its_16_bits_and_floats_or_pages_are_refused(tmp_path):
    deep = np.arange(0, 60000, 500, dtype=np.uint16).reshape(10, 12)
    put(tmp_path, "photos/a/1.tif", encoded(deep, "TIFF"))
    np.testing.assert_allclose(load(tmp_path, FOLDER)["input"][0, 0] * 65535, deep, atol=0.01)
    put(tmp_path, "photos/a/1.tif", encoded(deep.astype(np.float32), "TIFF"))
    assert "holds floats" in refusal(tmp_path, FOLDER)
    put(tmp_path, "photos/a/1.tif", encoded(PHOTO, "TIFF", save_all=True, append_images=[PHOTO]))
    assert "several pages" in refusal(tmp_path, FOLDER)


def test_a_tiff_in_lab_colours_is_refused(tmp_path):
    put(tmp_path, "photos/a/1.tif", encoded(PHOTO.convert("LAB"), "TIFF"))
    assert "LAB colour space" in refusal(tmp_path, FOLDER)


@pytest.mark.parametrize(("labels", "classes"), [(['"3.1"', '"3.10"'], 2), (["3.1", "3.10"], 1)])
def test_json_strings_that_spell_one_number_are_different_classes(tmp_path, labels, classes):
    members = [
        (f"{i}.{end}", content)
        for i, label in enumerate(labels * 3)
        for end, content in (("png", encoded(PHOTO)), ("cls", f'{{"label": {label}}}'.encode()))
    ]
    put(tmp_path, "0.tar", tar(members))
    assert len(set(load(tmp_path, {"format": "webdataset", "path": "0.tar"})["target"])) == classes


def test_a_compressed_shard_is_read(tmp_path):
    shard = io.BytesIO()
    with tarfile.open(fileobj=shard, mode="w") as archive:
        for name, content in (("a.png", encoded(PHOTO)), ("a.cls", b"1")):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    put(tmp_path, "0.tar.gz", gzip.compress(shard.getvalue()))
    np.testing.assert_array_equal(
        levels(load(tmp_path, {"format": "webdataset", "path": "0.tar.gz"}))[0], PHOTO
    )


COLOURS = np.array([[0, 0, 0], [0, 90, 200], [255, 0, 0]], np.uint8)
LABELS = np.random.default_rng(0).integers(3, size=(6, 8)).repeat(6, 0).repeat(6, 1)


def test_colours_of_masks_are_classes_in_rising_or_listed_order_and_a_blur_is_refused(tmp_path):
    put(tmp_path, "images/1.png", encoded(COLOURS[LABELS]))
    put(tmp_path, "masks/1.png", encoded(COLOURS[LABELS]))
    np.testing.assert_array_equal(load(tmp_path, PAIRS)["target"][0], LABELS)
    listed = load(
        tmp_path,
        PAIRS | {"mask_colors": {"car": "#FF0000", "sky": [0, 90, 200], "void": "#000000"}},
    )
    np.testing.assert_array_equal(listed["target"][0], 2 - LABELS)
    assert listed["preparation"]["classes"] == ["car", "sky", "void"]
    blurred = COLOURS[LABELS]
    blurred[5] = blurred[5] // 2 + blurred[6] // 2
    put(tmp_path, "masks/1.png", encoded(blurred))
    assert "blur of an edge" in refusal(tmp_path, PAIRS)


def test_a_mask_is_warped_with_its_image(tmp_path):
    for number in range(8):
        put(tmp_path, f"images/{number}.png", encoded(COLOURS[LABELS]))
        put(tmp_path, f"masks/{number}.png", encoded(LABELS.astype(np.uint8)))
    affine = {
        "name": "random_affine",
        "degrees": 40,
        "translate": 0.2,
        "scale": [0.7, 1.3],
        "shear": 10,
        "interpolation": "nearest",
    }
    policy = {"name": "rand_augment", "operations": ["shear_x", "shear_y", "translate_x", "rotate"]}
    loaded = load(
        tmp_path,
        PAIRS,
        transforms=["horizontal_flip", affine, {"name": "random_crop", "size": 30}, policy],
    )
    np.testing.assert_array_equal(levels(loaded), COLOURS[loaded["target"]])
    assert len(np.unique(loaded["target"], axis=0)) == 8


def either_way(change, amount):
    return [change(amount), change(-amount)]


def mapped(*matrix):
    return PHOTO.transform(PHOTO.size, Image.AFFINE, matrix)


def enhanced(kind):
    return either_way(lambda amount: kind(PHOTO).enhance(1 + amount), 0.45)


OPERATIONS = {
    "shear_x": either_way(lambda amount: mapped(1, amount, 0, 0, 1, 0), 0.15),
    "shear_y": either_way(lambda amount: mapped(1, 0, 0, amount, 1, 0), 0.15),
    "translate_x": either_way(lambda amount: mapped(1, 0, amount, 0, 1, 0), 10),
    "rotate": either_way(PHOTO.rotate, 15),
    "brightness": enhanced(ImageEnhance.Brightness),
    "color": enhanced(ImageEnhance.Color),
    "contrast": enhanced(ImageEnhance.Contrast),
    "sharpness": enhanced(ImageEnhance.Sharpness),
    "posterize": [ImageOps.posterize(PHOTO, 6)],
    "solarize": [ImageOps.solarize(PHOTO, 128)],
    "autocontrast": [ImageOps.autocontrast(PHOTO)],
    "equalize": [ImageOps.equalize(PHOTO)],
}


def share_that_differs(ours, theirs):
    return (abs(ours - np.asarray(theirs, int)) > 1).mean()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_of_rand_augment_is_pillows(tmp_path, operation):
    put(tmp_path, "photos/a/1.png", encoded(PHOTO))
    policy = {"name": "rand_augment", "count": 1, "magnitude": 15, "operations": [operation]}
    ours = levels(load(tmp_path, FOLDER, transforms=[policy]))[0]
    assert min(share_that_differs(ours, theirs) for theirs in OPERATIONS[operation]) < 0.01


def test_rotation_is_counter_clockwise_and_evaluation_is_left_alone(tmp_path):
    put(tmp_path, "photos/a/1.png", encoded(PHOTO))
    rotation = {"name": "random_rotation", "degrees": [20, 20]}
    ours = levels(load(tmp_path, FOLDER, transforms=[rotation]))[0]
    assert (
        share_that_differs(
            ours[8:-8, 8:-8], np.asarray(PHOTO.rotate(20, Image.BILINEAR))[8:-8, 8:-8]
        )
        == 0
    )
    np.testing.assert_array_equal(
        levels(
            load(tmp_path, FOLDER, "eval", eval=FOLDER, transforms=[rotation, "trivial_augment"])
        )[0],
        PHOTO,
    )
