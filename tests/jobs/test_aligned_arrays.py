"""Masks and further images that are stored as arrays move with the first input."""

import csv
import json

import numpy as np
import pytest
from data_files import load, refusal
from onnx_models import make, use

ARRAYS = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}
PIXELS = np.random.default_rng(0).integers(1, 256, (12, 6, 8, 3), dtype=np.uint8)
MOVES = [
    ["horizontal_flip", "vertical_flip"],
    [{"name": "random_crop", "size": [4, 9], "padding": 2}],
    [{"name": "random_rotation", "degrees": 40, "interpolation": "nearest"}, "horizontal_flip"],
]
# What is saved, as a function of images [N, H, W, 3].
TARGETS = {
    "labels": lambda x: np.int64(x[..., 0] > 127),
    "bytes": lambda x: x[..., 1],
    "one plane": lambda x: np.float32(x[:, None, :, :, 0] > 127),
    "channels first": lambda x: np.float32(x.transpose(0, 3, 1, 2)),
    "channels last": lambda x: np.float32(x[..., :2]),
}


@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize("kind", TARGETS)
def test_a_target_follows_its_image(tmp_path, kind, moves):
    np.save(tmp_path / "x.npy", PIXELS)
    np.save(tmp_path / "y.npy", TARGETS[kind](PIXELS))
    loaded = load(tmp_path, ARRAYS, transforms=[*moves, "to_tensor"])
    images = np.rint(loaded["input"] * 255).astype(np.uint8).transpose(0, 2, 3, 1)
    assert not np.array_equal(images, PIXELS)
    assert np.array_equal(loaded["target"], TARGETS[kind](images))


@pytest.mark.parametrize("axes", [(0, 3, 1, 2), (0, 1, 2, 3)], ids=["first", "last"])
def test_an_image_is_interpolated_as_the_input_is(tmp_path, axes):
    images = PIXELS / np.float32(255)
    np.save(tmp_path / "x.npy", images.transpose(0, 3, 1, 2).copy())
    np.save(tmp_path / "y.npy", images.transpose(axes).copy())
    moves = [{"name": "resize", "size": [4, 5]}, {"name": "random_rotation", "degrees": 40}]
    loaded = load(tmp_path, ARRAYS, transforms=moves)
    expected = loaded["input"].transpose(0, 2, 3, 1).transpose(axes)
    assert loaded["target"] == pytest.approx(expected, abs=1e-6)
    np.save(tmp_path / "y.npy", np.float64(images.transpose(axes)).copy())
    assert "save it as float32" in refusal(tmp_path, ARRAYS, transforms=moves)
    flipped = load(tmp_path, ARRAYS, transforms=["horizontal_flip"])
    assert np.array_equal(flipped["target"], flipped["input"].transpose(0, 2, 3, 1).transpose(axes))


def test_bytes_with_few_levels_are_labels(tmp_path):
    np.save(tmp_path / "x.npy", np.float32(PIXELS[..., 0]))
    np.save(tmp_path / "ids.npy", PIXELS[..., 0] & 8)
    source = {"format": "npy", "inputs": {"a": "x.npy", "b": "ids.npy"}}
    assert set(load(tmp_path, source, transforms=[{"name": "resize", "size": 5}])["b"].flat) == {
        0,
        8,
    }


def test_only_a_target_is_padded_with_the_mask_fill(tmp_path):
    np.save(tmp_path / "x.npy", np.float32(PIXELS.transpose(0, 3, 1, 2)))
    np.save(tmp_path / "y.npy", PIXELS[..., 0])
    source = ARRAYS | {"inputs": {"a": "x.npy", "b": "x.npy"}}
    crop = {"name": "random_crop", "size": 6, "padding": 2, "mask_fill": 7}
    loaded = load(tmp_path, source, transforms=[crop])
    assert np.array_equal(loaded["b"], loaded["a"])
    assert np.array_equal(loaded["target"], np.where(loaded["a"] == 0, 7, loaded["a"])[:, 0])
    assert "cannot hold it" in refusal(tmp_path, source, transforms=[crop | {"mask_fill": -100}])
    assert "but not 'b'" in refusal(tmp_path, source | {"targets": None}, transforms=["mixup"])


@pytest.mark.parametrize(
    ("shape", "step", "cause"),
    [
        ((1, 12, 16), "horizontal_flip", "cannot follow"),
        ((48,), "horizontal_flip", "cannot follow"),
        ((1, 6, 8), "cutmix", "not masks"),
    ],
)
def test_a_target_that_would_be_left_behind_is_refused(tmp_path, shape, step, cause):
    np.save(tmp_path / "x.npy", np.zeros((4, 1, 6, 8), np.float32))
    np.save(tmp_path / "y.npy", np.zeros((4, *shape), np.float32))
    resized = load(tmp_path, ARRAYS, transforms=[{"name": "resize", "size": [12, 16]}])
    assert resized["input"].shape == (4, 1, 12, 16)
    assert cause in refusal(tmp_path, ARRAYS, transforms=[step])


def test_floats_with_the_channels_last_are_flipped_by_their_width(tmp_path):
    images = PIXELS / np.float32(255)
    np.save(tmp_path / "x.npy", images)
    np.save(tmp_path / "y.npy", np.float32(PIXELS[..., :1] > 127))
    flip = {"name": "horizontal_flip", "probability": 1}
    assert "to_tensor and channels_last" in refusal(tmp_path, ARRAYS, transforms=[flip])
    loaded = load(tmp_path, ARRAYS, transforms=[flip, "to_tensor", "channels_last"])
    assert np.array_equal(loaded["input"], images[:, :, ::-1])
    assert np.array_equal(loaded["target"], PIXELS[:, :, ::-1, :1] > 127)
    np.save(tmp_path / "x.npy", np.float32(PIXELS))
    assert "from 0 to 1" in refusal(tmp_path, ARRAYS, transforms=["to_tensor"])


@pytest.mark.parametrize("axes", [[0, 1, 2, 3], [0, 2, 3, 1]], ids=["first", "last"])
def test_a_map_is_predicted_for_the_whole_of_each_input(job, axes):
    image, depth = np.random.default_rng(0).normal(size=(2, 6, 2, 11, 13)).astype(np.float32)
    expected = (3 * image + depth).transpose(axes)
    np.savez(job.folder / "a.npz", image=image, depth=depth, y=expected)
    body = f"a = Mul(image, w) b = Add(a, depth) output = Transpose<perm={axes}>(b)"
    inputs = "float[N,2,5,6] image, float[N,2,5,6] depth"
    weights = {"w": np.full((2, 1, 1), 3, np.float32)}
    use(job, make(body, weights, inputs, "float[N,A,B,C] output"))
    job.config["data"] = {
        "train": {"format": "npz", "path": "a.npz", "inputs": ["image", "depth"], "targets": "y"},
        "transforms": [{"name": "random_crop", "size": [5, 6]}],
    }
    job.train("loss=mse", "optimizer.lr=0")
    lines = job.tutti("predict", "run", "a.npz", ranks=2).stdout.splitlines()
    values = np.array([json.loads(line)["values"] for line in lines])
    assert values == pytest.approx(expected.reshape(6, -1), abs=1e-5)
    lines = job.tutti("predict", "run", "a.npz", "--format=csv").stdout.splitlines()
    assert {len(row) for row in csv.reader(lines)} == {1 + expected[0].size}
