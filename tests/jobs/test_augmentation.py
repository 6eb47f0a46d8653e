"""The transforms that change colours, hide parts or mix samples."""

import colorsys

import numpy as np
import pytest
from data_files import encoded, levels, load, photo, refusal, write
from PIL import ImageEnhance

ARRAYS = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}


def save(folder, inputs):
    np.save(folder / "x.npy", inputs)
    np.save(folder / "y.npy", np.arange(len(inputs)))


def turned(image, turns):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in np.array(image).reshape(-1, 3) / 255]
    rgb = [colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv]
    return np.reshape(rgb, (image.height, image.width, 3)) * 255


@pytest.mark.parametrize(
    ("key", "amount", "judge"),
    [
        ("brightness", 1.3, lambda image, x: ImageEnhance.Brightness(image).enhance(x)),
        ("contrast", 0.6, lambda image, x: ImageEnhance.Contrast(image).enhance(x)),
        ("saturation", 1.7, lambda image, x: ImageEnhance.Color(image).enhance(x)),
        ("hue", 0.2, turned),
        ("hue", -0.45, turned),
    ],
)
def test_colours_change_as_in_pillow(tmp_path, key, amount, judge):
    image = photo(24, 30)
    save(tmp_path, np.array(image)[None])
    jitter = {"name": "color_jitter", key: [amount, amount]}
    for steps in ([jitter, "to_tensor"], ["to_tensor", jitter]):
        ours = levels(load(tmp_path, ARRAYS, transforms=steps))[0]
        np.testing.assert_allclose(ours, judge(image, amount), atol=1.01)


def test_jitter_covers_its_range_and_evaluation_is_left_alone(tmp_path):
    save(tmp_path, np.full((500, 1, 2, 2), 0.5, np.float32))
    steps = [{"name": "color_jitter", "brightness": 0.4}, "random_erasing", "mixup"]
    factors = load(tmp_path, ARRAYS, transforms=steps[:1])["input"][:, 0, 0, 0] / 0.5
    assert np.quantile(factors, [0, 0.5, 1]) == pytest.approx([0.6, 1, 1.4], abs=0.04)
    assert (load(tmp_path, ARRAYS, "eval", eval=ARRAYS, transforms=steps)["input"] == 0.5).all()


def test_erasing_takes_one_rectangle_of_the_given_size(tmp_path):
    save(tmp_path, np.ones((400, 2, 40, 50), np.float32))
    step = {"name": "random_erasing", "probability": 0.7, "scale": [0.1, 0.2]}
    holes = load(tmp_path, ARRAYS, transforms=[step])["input"] == 0
    assert (holes == (holes.any(2, keepdims=True) & holes.any(3, keepdims=True))[:, :1]).all()
    shares = holes.mean((1, 2, 3))
    assert (shares > 0).mean() == pytest.approx(0.7, abs=0.07)
    assert 0.09 < shares[shares > 0].min() < shares.max() < 0.22


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_a_mixture_has_as_much_of_its_partner_as_it_says(tmp_path, name):
    own = np.arange(1000, dtype=np.float32)
    save(tmp_path, np.tile(own[:, None, None, None], (1, 2, 9, 12)))
    loaded = load(tmp_path, ARRAYS, transforms=[{"name": name, "alpha": 0.5}])
    partner, share = loaded["partner's target"], loaded["partner's share"]
    expected = own * (1 - share) + partner * share
    np.testing.assert_allclose(loaded["input"].mean((1, 2, 3)), expected, atol=0.01)
    assert len(set(partner)) > 550
    if name == "mixup":
        assert (share.mean(), share.var()) == pytest.approx((0.5, 0.125), rel=0.08)
    else:
        assert max(len(np.unique(image)) for image in loaded["input"]) == 2
    assert "come last" in refusal(tmp_path, ARRAYS, transforms=[name, "horizontal_flip"])


def test_mixup_trains_against_soft_targets(job):
    inputs, labels = job.samples(16)
    job.set_data("train", inputs, labels)
    job.set_data("eval", inputs, labels)
    job.config["data"] |= {"transforms": ["mixup"], "eval_transforms": []}
    run = job.train("optimizer.lr=0", "train.steps=1", "loss.label_smoothing=0.1")
    mixed = load(job.folder, job.config["data"]["train"], transforms=["mixup"])

    def loss(batch, soft):
        logits = run.predict(batch).astype(float)
        surprises = np.log(np.exp(logits).sum(1, keepdims=True)) - logits
        return (surprises * (0.9 * soft + 0.1 / 3)).sum(1).mean()

    share = mixed["partner's share"][:, None]
    soft = np.eye(3)[labels] * (1 - share) + np.eye(3)[mixed["partner's target"]] * share
    assert run.metrics("loss") == pytest.approx([loss(mixed["input"], soft)], rel=1e-5)
    assert run.summary()["eval"]["loss"] == pytest.approx(loss(inputs, np.eye(3)[labels]), rel=1e-5)
    job.tutti("export", "run", "-o", "again.onnx")


def test_copies_of_one_image_are_cropped_apart_but_alike_on_any_ranks_and_threads(job):
    for i in range(64):
        write(job.folder / f"photos/{i % 3}/{i}.jpg", encoded(photo(60, 80), "JPEG"))
    source = {"format": "image_folder", "path": "photos"}
    steps = [{"name": "random_resized_crop", "size": 8}]
    assert len(np.unique(load(job.folder, source, transforms=steps)["input"], axis=0)) == 64
    job.config["data"] = {"train": source, "transforms": steps, "shuffle": False}
    losses = job.train("optimizer.lr=0", output="still").metrics("loss")
    assert len(set(losses)) == 8

    job.config["data"]["transforms"] += [{"name": "color_jitter", "hue": 0.1}, "cutmix"]
    alone = job.train("data.workers=0", output="alone")
    job.train("data.workers=3", output="threads").assert_same_weights(alone)
    job.train(ranks=3, output="ranks").assert_same_weights(alone, 1e-5)
