"""Which rows of a file are its header, its samples and its totals, and which images are its own."""

import numpy as np
import pandas as pd
import pytest
from data_files import encoded, levels, load, refusal, write

TABLE = {"format": "csv", "path": "t.csv", "target": "y"}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2)).round(2)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": X[:, 0], "fraud": ["ok", "ok", "fraud", "ok"] * 10}),
        pd.DataFrame({"a": X[:, 0], "smoker": ["N", "Y"] * 20, "y": 0}),
        pd.DataFrame(
            {"a": X[:, 0], "smoker": ["N", "Y"] * 20, "y": 0}, [f"r{i}" for i in range(40)]
        ),
        pd.DataFrame(np.c_[X, X[:, 0] + 0.125]),
    ],
    ids=["label", "feature", "named rows", "row number"],
)
def test_a_cell_that_spells_the_targets_name_makes_no_header(tmp_path, frame):
    frame.to_csv(tmp_path / "t.csv")
    loaded = load(tmp_path, TABLE | {"target": str(frame.columns[-1])})
    np.testing.assert_allclose(loaded["input"][:, 0], X[:, 0], 1e-6)


@pytest.mark.parametrize("title", ["y", "y,,", "Target:,y", ",y,", "Sales,2024"])
def test_a_title_that_names_the_target_is_no_header(tmp_path, title):
    write(tmp_path / "t.csv", f"{title}\na,b,y\n1,2,0\n3,4,1\n")
    assert load(tmp_path, TABLE)["input"].tolist() == [[1, 2], [3, 4]]


def test_a_row_of_whole_numbers_may_equal_its_header(tmp_path):
    write(tmp_path / "t.csv", "0,1,2\n2,2,0\n0,1,2\n")
    assert load(tmp_path, TABLE | {"target": "2"})["target"].tolist() == [0, 2]
    write(tmp_path / "t.csv", "0,1,2\n2.5,2,0\n0,1,2\n1.5,1,1\n")
    assert load(tmp_path, TABLE | {"target": "2"})["target"].tolist() == [0, 1]


def test_thousands_that_come_late_are_read_as_early_ones_are(tmp_path):
    small = "x;y\n" + "7;0\n" * 1100
    write(tmp_path / "t.csv", small + "6.604;1\n")
    assert "'6.604' may be a fraction or thousands" in refusal(tmp_path, TABLE)
    write(tmp_path / "t.csv", small + "6.604;1\n1.234,5;1\n")
    assert load(tmp_path, TABLE)["input"][-2:, 0].tolist() == [6604, 1234.5]


def test_a_last_row_of_sums_needs_no_word_to_be_refused(tmp_path):
    frame = pd.DataFrame({"shop": ["north", "south"] * 20, "x": abs(X[:, 0]), "y": abs(X[:, 1])})
    frame.loc[40] = frame.sum(numeric_only=True)
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert "t.csv:42: this looks like a row of totals" in refusal(tmp_path, TABLE)
    frame.loc[40, ["x", "y"]] += 1
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert len(load(tmp_path, TABLE)["input"]) == 41


def test_a_last_row_called_average_is_refused_only_if_it_is_one(tmp_path):
    frame = pd.DataFrame({"grade": ["Good", "Poor"] * 20, "x": abs(X[:, 0]), "y": 0})
    frame.loc[40] = ["Average", 0.1, 0]
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert len(load(tmp_path, TABLE)["input"]) == 41
    for scale, decimals in (1, 9), (1, 1), (100, 0):
        frame["x"] *= scale
        frame.loc[40, "x"] = frame.x[:40].mean().round(decimals)
        frame.to_csv(tmp_path / "t.csv", index=False)
        assert "a row of totals" in refusal(tmp_path, TABLE)
    frame.loc[0, "grade"] = "Average"
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert len(load(tmp_path, TABLE)["input"]) == 41
    write(tmp_path / "t.csv", "shop,x,y\na,1,0\nb,2,0\nTotal,3,0\nAverage,1.5,0\n")
    assert "t.csv:4: this looks like a row of totals" in refusal(tmp_path, TABLE)


def test_one_column_does_not_serve_for_two_whose_names_differ_in_case(tmp_path):
    write(tmp_path / "t.csv", "t,T,y\n1,2,0\n")
    write(tmp_path / "e.csv", "t,y\n1,0\n")
    other = {"format": "csv", "path": "e.csv"}
    assert "one column for both 't' and 'T'" in refusal(tmp_path, TABLE, "eval", eval=other)


def test_a_named_range_of_pandas_is_a_column(tmp_path):
    index = pd.RangeIndex(892, 772, -3, name="id")
    pd.DataFrame({"x": X[:, 0], "y": 0}, index).to_parquet(tmp_path / "t.parquet", row_group_size=7)
    source = TABLE | {"format": "parquet", "path": "t.parquet"}
    assert load(tmp_path, source)["input"].shape == (40, 1)
    assert load(tmp_path, source | {"features": "id"})["input"][:, 0].tolist() == list(index)


def test_images_that_lie_a_folder_deeper_are_not_taken_from_the_training_set(tmp_path):
    for folder, level in [("train", 10), ("test/test", 200)]:
        write(tmp_path / folder / "0.png", encoded(np.full((2, 2), level, np.uint8)))
    source = TABLE | {"image": "file"}
    for name in ("test.csv", "t.csv"):
        write(tmp_path / name, "file,y\n0.png,0\n")
    assert levels(load(tmp_path, source | {"path": "test.csv"})).min() == 200
    assert "set 'image_root' to one" in refusal(tmp_path, source)
    (tmp_path / "train").rename(tmp_path / "images")
    assert levels(load(tmp_path, source)).max() == 10


@pytest.mark.parametrize("kind", ["npy", "npz"])
def test_arrays_leave_out_the_samples_without_any_target(tmp_path, kind):
    y = X.copy()
    y[[0, 1, 17, 39]] = y[5, 0] = np.nan
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", y)
    np.savez(tmp_path / "t.npz", x=X, y=y)
    source = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}
    if kind == "npz":
        source = {"format": "npz", "path": "t.npz", "inputs": "x", "targets": "y"}
    loaded = load(tmp_path, source)
    np.testing.assert_array_equal(loaded["input"], X[~np.isnan(y).all(1)])
    assert "rows left out for lack of a target: 4" in loaded["remarks"]


@pytest.mark.parametrize("codes", [[10115, 20095, 1067], ["10115", "20095", "1067"]])
def test_numbers_that_pandas_has_as_a_category_are_one_hot(tmp_path, codes):
    source = TABLE | {"format": "parquet", "path": "t.parquet"}
    pd.DataFrame({"zone": pd.Categorical(codes * 4), "y": 0}).to_parquet(tmp_path / "t.parquet")
    loaded = load(tmp_path, source)["input"]
    np.testing.assert_array_equal(loaded @ loaded.T, np.tile(np.eye(3), (4, 4)))
    people = pd.DataFrame({"user_id": pd.Categorical(codes * 4), "y": 0})
    people.to_parquet(tmp_path / "t.parquet")
    assert "holds identifiers" in refusal(tmp_path, source)


def test_the_target_does_not_stand_in_for_a_feature_in_another_case(job):
    (job.folder / "t.csv").write_text("x,Y,y\n" + "0.5,0.1,0\n0.7,0.9,1\n" * 4)
    (job.folder / "new.csv").write_text("x,y\n0.5,1\n")
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "target": "y"}
    job.train()
    assert "no column 'Y'" in job.tutti("predict", "run", "new.csv", status=2).stderr
