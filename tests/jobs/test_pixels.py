"""An image's depth, colour, alpha and orientation keep their meaning, and so do its mask's."""

import io
import json

import numpy as np
import onnx
import onnx_models
import pytest
import yaml
from data_files import encoded, levels, load, photo, refusal, write
from first_files import save_photos
from PIL import Image

FOLDER = {"format": "image_folder", "path": "photos"}
PAIRS = {"format": "image_pairs", "images": "images", "masks": "masks"}
SHAPE = np.tril(np.ones((8, 8), bool))
SMOOTHED = np.array(Image.fromarray(np.tril(np.full((32, 32), 255, np.uint8))).resize((8, 8)))


def as_folder(folder, images):
    for i, image in enumerate(images):
        write(folder / f"photos/a/{i:04}.png", encoded(image))


def as_pairs(folder, masks, image=None):
    for i, mask in enumerate(masks):
        write(folder / f"images/{i}.jpg", image or encoded(photo(8, 8), "JPEG"))
        write(folder / f"masks/{i}.png", mask if isinstance(mask, bytes) else encoded(mask))


def with_palette(places, colours):
    image = Image.frombytes("P", places.shape[::-1], places.astype(np.uint8).tobytes())
    image.putpalette(colours)
    return image


def turned(pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(pixels, "PNG", exif=exif)


def predict(job, *arguments):
    return [json.loads(line) for line in job.tutti("predict", *arguments).stdout.splitlines()]


def test_sixteen_bits_reach_the_model_beside_eight(tmp_path):
    dim = np.arange(64, dtype=np.uint16).reshape(8, 8)
    as_folder(tmp_path, [dim.astype(np.uint8), dim])
    steps = [{"name": "horizontal_flip", "probability": 1}, {"name": "color_jitter"}]
    inputs = load(tmp_path, FOLDER, transforms=steps)["input"][:, 0, :, ::-1]
    np.testing.assert_allclose(inputs, [dim / 255, dim / 65535], rtol=1e-6)

    steps = [{"name": "resize", "size": 4}, "standardize"]
    as_folder(tmp_path, [dim, dim])
    small = np.array(Image.fromarray(dim.astype(np.float32)).resize((4, 4), Image.BILINEAR))
    inputs = load(tmp_path, FOLDER, "eval", eval=FOLDER, transforms=steps)["input"]
    np.testing.assert_allclose(inputs[0, 0], (small - small.mean()) / small.std(), atol=1e-4)


def test_dim_images_are_told_apart_in_predicting_too(job):
    for i in range(16):
        write(job.folder / f"photos/{i % 2}/{i}.png", encoded(np.full((2, 2), i % 2, np.uint16)))
    job.config["data"] = {"train": FOLDER, "transforms": ["standardize"]}
    job.train("train.steps=20")
    assert [row["label"] for row in predict(job, "run", "photos")] == ["0"] * 8 + ["1"] * 8


def test_one_image_in_colour_among_many_in_grey_keeps_its_colour(tmp_path):
    grey = encoded(np.full((1, 1), 76, np.uint8))
    for i in range(2500):
        write(tmp_path / f"photos/a/{i:04}.png", grey)
    for i in (1201, 1202):
        write(tmp_path / f"photos/a/{i:04}.png", encoded(np.uint8([[[255, 0, 0]]])))
        assert levels(load(tmp_path, FOLDER))[i].ravel().tolist() == [255, 0, 0]
        write(tmp_path / f"photos/a/{i:04}.png", grey)


def test_transparent_pixels_show_a_background(tmp_path):
    def over(image, colour):
        ground = Image.new("RGBA", image.size, colour)
        return np.array(Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB"))

    alpha = SHAPE * np.uint8(255)
    veiled = photo(8, 8)
    veiled.putalpha(photo(8, 8, seed=1).convert("L"))
    black, white = (
        Image.fromarray(np.dstack([np.full_like(alpha, ink), alpha])) for ink in (0, 255)
    )
    keyed = with_palette(SHAPE, [0] * 6)
    keyed.info["transparency"] = 0
    as_folder(tmp_path, [veiled, black, keyed, white])
    expected = [
        over(veiled, "white"),
        over(black, "white"),
        over(keyed, "white"),
        over(white, "black"),
    ]
    np.testing.assert_allclose(levels(load(tmp_path, FOLDER)), expected, atol=1)
    ignored = load(tmp_path, FOLDER | {"alpha": "ignore"}, "eval", eval=FOLDER)
    np.testing.assert_array_equal(levels(ignored)[0], veiled.convert("RGB"))


@pytest.mark.parametrize("sizes", [(4, 32), (64, 12, 20)], ids=str)
def test_each_resize_of_several_blurs_as_pillows_does(tmp_path, sizes):
    noise = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
    as_pairs(tmp_path, [noise], encoded(noise))
    image = mask = Image.fromarray(noise)
    for size in sizes:
        image = image.resize((size, size), Image.BILINEAR)
        mask = mask.resize((size, size), Image.NEAREST)
    loaded = load(tmp_path, PAIRS, transforms=[{"name": "resize", "size": size} for size in sizes])
    np.testing.assert_allclose(levels(loaded)[0, ..., 0], image, atol=2)
    assert (loaded["target"][0] == mask).mean() > 0.7


def test_a_threshold_takes_white_for_white_at_any_depth(tmp_path):
    soft = np.where(SHAPE, 200, 80)
    masks = [SHAPE, soft.astype(np.uint8), (soft * 257).astype(np.uint16), soft.astype(np.uint16)]
    as_pairs(tmp_path, [*masks, with_palette(SHAPE, [0] * 3 + [255] * 3)])
    assert (load(tmp_path, PAIRS | {"mask_threshold": 127})["target"] == SHAPE).all()


def test_a_predicted_mask_has_the_palette_of_the_training_masks(job):
    palette = [0, 0, 0, 10, 200, 30]
    as_pairs(job.folder, [with_palette(SHAPE, palette)] * 2)
    job.config["data"] = {"train": PAIRS}
    job.config |= {
        "model": {"name": "unet", "outputs": 2, "channels": [4]},
        "train": {"steps": 1, "batch_size": 2},
    }
    job.config["loss"] = {"name": "cross_entropy", "class_axis": 1}
    job.train()
    row = job.tutti("predict", "run", PAIRS["images"], "-o", "out").stdout.splitlines()[0]
    assert Image.open(job.folder / json.loads(row)["mask"]).getpalette()[:6] == palette

    as_pairs(job.folder, [with_palette(~SHAPE, palette[3:] + palette[:3])] * 2)
    log = job.tutti("eval", "run", f"data.eval={json.dumps(PAIRS)}", status=2).stderr
    assert "is the label 0 here, and was 1 in training" in log


def test_a_mask_of_sixteen_bits_keeps_its_labels(tmp_path):
    labels = np.arange(64, dtype=np.uint16).reshape(8, 8) * 40
    as_pairs(tmp_path, [labels, turned(labels[::-1, ::-1].copy(), 3)])
    assert (load(tmp_path, PAIRS)["target"] == labels).all()


@pytest.mark.parametrize(
    ("masks", "keys", "cause"),
    [
        ([SHAPE, SHAPE * np.uint8(255)], {}, "white would be both the label 1 and 255"),
        ([SHAPE * np.uint8(1), SHAPE * np.uint8(255)], {}, "but none has both"),
        ([SHAPE * np.uint8(255)] * 3 + [SMOOTHED], {}, "lie only along edges"),
        ([np.uint8(SHAPE), np.uint8(SHAPE[..., None] * [200, 0, 0])], {}, "save all in one way"),
        ([SHAPE * np.uint8(1)], {"mask_threshold": 127}, "no pixel of any mask is above it"),
        ([encoded(SHAPE * np.uint8(255), "JPEG")], {}, "JPEG blurs a mask's labels"),
        ([np.uint8(np.dstack([0 * SHAPE, 255 * SHAPE]))], {}, "shape lies in its alpha"),
        ([encoded(SHAPE * np.uint8(3), "WEBP")], {}, "blurs a mask's labels"),
        ([encoded(SHAPE * np.uint8(3), "TIFF", compression="jpeg")], {}, "blurs a mask's labels"),
        (
            [
                np.uint8([[0] * 4, [0, 0, 0, 255], [255, 0, 0, 255]])[
                    np.tile([0, 0, 1, 1, 2, 2, 2, 2], (8, 1))
                ]
            ],
            {},
            "both black and transparent",
        ),
    ],
    ids=range(10),
)
def test_masks_whose_numbers_are_not_their_labels_are_refused(tmp_path, masks, keys, cause):
    as_pairs(tmp_path, masks)
    assert cause in refusal(tmp_path, PAIRS | keys)


def test_a_mask_without_an_image_is_counted(tmp_path):
    as_pairs(tmp_path, [SHAPE, SHAPE])
    (tmp_path / "images/1.jpg").unlink()
    assert "masks left out for lack of an image: 1" in load(tmp_path, PAIRS)["remarks"]


def test_a_plain_mask_stays_on_its_turned_image(tmp_path):
    def fits(**keys):
        loaded = load(tmp_path, PAIRS | keys)
        return (loaded["target"] == levels(loaded)[..., 0]).all()

    oblong = np.uint8(SHAPE[:5])
    for mask in (oblong, np.rot90(oblong, -1).copy()):
        as_pairs(tmp_path, [mask], turned(oblong, 6))
        assert fits()
    for mask, orientation in ((oblong, "stored"), (np.rot90(oblong, 2).copy(), "upright")):
        as_pairs(tmp_path, [mask], turned(oblong, 3))
        assert "set 'mask_orientation'" in refusal(tmp_path, PAIRS)
        assert fits(mask_orientation=orientation)


@pytest.mark.parametrize(
    ("steps", "share"),
    [
        ([{"name": "random_resized_crop", "size": 16}], 0.95),
        ([{"name": "resize", "size": 12}, {"name": "center_crop", "size": 16}], 0.95),
        ([{"name": "random_crop", "size": 7}, "horizontal_flip"], 1),
        ([], 1),
    ],
    ids=range(4),
)
def test_a_predicted_mask_covers_its_whole_image(job, steps, share):
    weights = {"weight": np.float32([-10, 10]).reshape(2, 1, 1, 1), "bias": np.float32([5, -5])}
    ports = {"inputs": "float[N,1,H,W] input", "outputs": "float[N,2,H,W] output"}
    onnx_models.use(job, onnx_models.make("output = Conv(input, weight, bias)", weights, **ports))
    as_pairs(job.folder, [SHAPE], encoded(SHAPE))
    job.config["data"] = {"train": PAIRS, "transforms": steps}
    job.train("loss={name: cross_entropy, class_axis: 1}", "optimizer.lr=1e-12")

    bright = np.kron([[1, 0, 0, 1], [0, 0, 1, 1]], np.ones((12, 12), np.uint8)).astype(np.uint8)
    write(job.folder / "new.png", turned(np.rot90(bright * 255).copy(), 6))
    [row] = predict(job, "run", "new.png", "-o", "out")
    mask = np.array(Image.open(io.BytesIO((job.folder / row["mask"]).read_bytes())))
    assert mask.shape == bright.shape
    assert (mask == bright).mean() >= share


def test_a_model_that_subtracts_a_mean_of_levels_is_given_levels(job):
    body = "s = Sub(input, mean) c = Conv(s, w) p = GlobalAveragePool(c) output = Flatten(p)"
    weights = {"w": (2, 3, 3, 3), "mean": np.float32([124, 116, 104]).reshape(3, 1, 1)}
    model = onnx_models.make(body, weights, "float[N,3,10,12] input", "float[N,2] output")
    onnx.save(model, job.folder / "net.onnx")
    save_photos(job.folder / "photos")
    data = yaml.safe_load(job.tutti("init", "photos", "net.onnx").stdout)["data"]
    assert load(job.folder, **data)["input"][0, 0].mean() == pytest.approx(200, rel=0.1)


@pytest.mark.parametrize("rescales", [False, True])
def test_a_model_that_takes_the_channels_last(job, rescales):
    first = "r = Sub(input, scale) s = Mul(r, scale)" if rescales else "s = Identity(input)"
    body = f"""{first}
        t = Transpose<perm=[0,3,1,2]>(s) c = Conv(t, filters)
        p = GlobalAveragePool(c) output = Flatten(p)"""
    weights = {"filters": (2, 3, 3, 3), "scale": np.float32(1 / 255)}
    model = onnx_models.make(body, weights, "float[N,10,12,3] input", "float[N,2] output")
    onnx.save(model, job.folder / "net.onnx")
    save_photos(job.folder / "photos")
    job.tutti("init", "photos", "net.onnx", "-o", "first.yaml")
    job.tutti("train", "first.yaml", "output=run", "optimizer.lr=0.05", "train.steps=30")
    assert [row["label"] for row in predict(job, "run", "photos")] == ["cat"] * 20 + ["dog"] * 20

    data = yaml.safe_load((job.folder / "first.yaml").read_text())["data"]
    inputs = load(job.folder, **data)["input"]
    assert inputs.shape[1:] == (10, 12, 3)
    assert inputs[0].mean((0, 1))[0] == pytest.approx(200 if rescales else 0.57, rel=0.1)
    job.config |= {
        "model": {"onnx": "net.onnx"},
        "data": data | {"transforms": data["transforms"][:-1]},
    }
    assert "end data.transforms with channels_last" in job.train(output="other", status=2).log
    job.config["data"]["transforms"] = [data["transforms"][0], "channels_last"]
    log = job.train(output="plain", status=2 if rescales else 0).log
    assert ("scaled down already" in log) == rescales


@pytest.mark.parametrize("colours", [([255, 0, 0], [0, 0, 255]), ([2, 2, 2], [0, 0, 0])])
def test_masks_whose_palettes_differ_are_refused(job, colours):
    first, second = colours
    for folder in ("images", "masks"):
        (job.folder / folder).mkdir()
    for i, palette in enumerate([first + second, second + first]):
        Image.new("RGB", (8, 8)).save(job.folder / f"images/{i}.png")
        mask = Image.fromarray(np.eye(8, dtype=np.uint8)).convert("P")
        mask.putpalette(palette)
        mask.save(job.folder / f"masks/{i}.png")
    job.config["data"]["train"] = {"format": "image_pairs", "images": "images", "masks": "masks"}
    assert (
        f"#{bytes(second).hex()} is the label 1 in 0.png, and 0 in 1.png" in job.train(status=2).log
    )


def test_a_mask_of_one_score_with_the_channels_last_comes_back_in_black_and_white(job):
    masks = np.random.default_rng(0).choice(np.uint8([0, 255]), (16, 6, 8))
    for i, mask in enumerate(masks):
        for folder in "images", "masks":
            write(job.folder / f"{folder}/{i:02}.png", encoded(mask))
    weights = {"w": np.float32([[8]]), "b": np.float32([-4])}
    ports = "float[N,6,8,1] input", "float[N,6,8,1] output"
    body = "p = MatMul(input, w) z = Add(p, b) output = Sigmoid(z)"
    onnx_models.use(job, onnx_models.make(body, weights, *ports))
    pairs = {"format": "image_pairs", "images": "images", "masks": "masks", "mask_threshold": 127}
    job.config["data"] = {"train": pairs, "transforms": ["channels_last"]}
    job.train("loss=binary_cross_entropy")
    job.tutti("predict", "run", "images/03.png", "-o", "out")
    (file,) = (job.folder / "out").glob("*.png")
    assert np.array_equal(Image.open(file).convert("L"), masks[3])
