"""What `standardize` takes for a channel, and what it leaves alone."""

import numpy as np
import pandas as pd
import pytest
from data_files import encoded, load, write
from onnx_models import make, use


@pytest.mark.parametrize(("steps", "axis"), [(12, 2), (3, 2), (1, 2), (12, 1), (3, 1)])
def test_features_are_scaled_apart_along_either_axis(tmp_path, steps, axis):
    x = np.random.default_rng(0).normal([15, 1013, 0.5], [8, 10, 0.1], (200, steps, 3))
    x = x.astype(np.float32)
    expected = (x - x.mean((0, 1), np.float64)) / x.std((0, 1), np.float64)
    np.save(tmp_path / "x.npy", np.ascontiguousarray(np.moveaxis(x, 2, axis)))
    np.save(tmp_path / "y.npy", x[:, 0, 0])
    arrays = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}
    inputs = load(tmp_path, arrays, transforms=["standardize"])["input"]
    np.testing.assert_allclose(inputs, np.moveaxis(expected, 2, axis), atol=1e-4)


@pytest.mark.parametrize("shape", [(12, 5), (12, 4, 5)])
def test_features_whose_scales_rise_gradually_are_scaled_apart(tmp_path, shape):
    scales = np.geomspace(1, 100, 5)
    x = np.random.default_rng(0).normal(scales, scales, (200, *shape)).astype("f")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", np.arange(200, dtype="f"))
    arrays = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}
    inputs = load(tmp_path, arrays, transforms=["standardize"])["input"]
    np.testing.assert_allclose(inputs.reshape(-1, 5).std(0), 1, 1e-3)


def test_signals_that_die_away_keep_their_channels(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2, 64)) * np.geomspace(1, 0.001, 64)
    np.save(tmp_path / "x.npy", x.astype("f"))
    np.save(tmp_path / "y.npy", x[:, 0, 0].astype("f"))
    arrays = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}
    (step,) = load(tmp_path, arrays, transforms=["standardize"])["preparation"]["transforms"]
    assert len(step["std"]) == 2


@pytest.mark.parametrize(("start", "period"), [("2020 06:00", "12h"), ("1990", "YE")])
def test_a_date_off_the_training_grid_stays_small(tmp_path, start, period):
    dates = pd.date_range(start.replace(" ", "-01-01 "), periods=30, freq=period)
    pd.DataFrame({"at": dates, "y": 0.5}).to_csv(tmp_path / "t.csv", index=False)
    later = dates + (dates[1] - dates[0]) / 3
    later = later.floor("D") if period == "YE" else later
    pd.DataFrame({"at": later, "y": 0.5}).to_csv(tmp_path / "e.csv", index=False)
    sets = [{"format": "csv", "path": f"{name}.csv", "target": "y"} for name in "te"]
    inputs = load(tmp_path, sets[0], "eval", eval=sets[1], transforms=["standardize"])["input"]
    assert abs(inputs).max() < 2


@pytest.mark.parametrize(
    "end", ["Sigmoid(z)", "Relu(z)", "Exp(z)", "Tanh(z)", "Clip(z, one)", "Add(s, one)"]
)
def test_a_bounded_output_cannot_give_standardised_targets(job, end):
    pd.DataFrame({"x": np.arange(16.0), "y": np.arange(16) / 20}).to_csv(
        job.folder / "t.csv", index=False
    )
    body = f"z = MatMul(input, w) s = Softplus(z) output = {end}"
    use(
        job,
        make(body, {"w": (1, 1), "one": np.float32(1)}, "float[N,1] input", "float[N,1] output"),
    )
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "target": "y"}
    job.config["loss"] = "mse"
    assert "never below" in job.train("data.train.standardize_target=true", status=2).log
    assert "standardize" not in job.tutti("init", "t.csv", "net.onnx", "--target", "y").stdout


def test_timestamps_beside_images_keep_their_spread(tmp_path):
    write(tmp_path / "a.png", encoded(np.zeros((2, 2), np.uint8)))
    times = 1.7e9 + np.arange(8)
    rows = [f"a.png,{time},{i % 2}\n" for i, time in enumerate(times)]
    (tmp_path / "t.csv").write_text("".join(["image,time,y\n", *rows]))
    source = {"format": "csv", "path": "t.csv", "image": "image", "target": "y"}
    features = load(tmp_path, source | {"features": "time"}, transforms=["standardize"])["features"]
    assert features[:, 0] == pytest.approx((times - times.mean()) / times.std(), abs=1e-6)
