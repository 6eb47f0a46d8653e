"""Masks and further images that are stored as arrays move with the first input."""

import numpy as np
import pytest
from data_files import load, refusal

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


def test_a_second_image_follows_and_padding_gets_the_mask_fill(tmp_path):
    np.save(tmp_path / "x.npy", np.float32(PIXELS.transpose(0, 3, 1, 2)))
    np.save(tmp_path / "y.npy", np.arange(12))
    source = ARRAYS | {"inputs": {"a": "x.npy", "b": "x.npy"}}
    crop = {"name": "random_crop", "size": 6, "padding": 2, "mask_fill": 7}
    loaded = load(tmp_path, source, transforms=[crop])
    assert np.array_equal(loaded["b"], np.where(loaded["a"] == 0, 7, loaded["a"]))
    assert "but not 'b'" in refusal(tmp_path, source, transforms=["mixup"])


@pytest.mark.parametrize(
    ("scale", "step", "cause"),
    [(2, "horizontal_flip", "cannot follow"), (1, "cutmix", "not masks")],
)
def test_a_target_that_would_be_left_behind_is_refused(tmp_path, scale, step, cause):
    np.save(tmp_path / "x.npy", np.zeros((4, 1, 6, 8), np.float32))
    np.save(tmp_path / "y.npy", np.zeros((4, 1, 6 * scale, 8 * scale), np.float32))
    assert cause in refusal(tmp_path, ARRAYS, transforms=[step])
