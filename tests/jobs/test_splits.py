"""`data.split` and `data.balance`."""

import numpy as np
import pandas as pd
import pytest
from data_files import load, refusal
from sklearn.model_selection import TimeSeriesSplit

SOURCE = {"format": "csv", "path": "t.csv", "target": "y", "features": "row"}


@pytest.fixture
def frame(tmp_path):
    random = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.permutation(500), "D")
    frame = pd.DataFrame(
        {
            "row": range(500),
            "patient": [f"p{i}" for i in random.integers(60, size=500)],
            "day": days,
            "y": random.permutation([0] * 460 + [1] * 30 + [2] * 10),
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False, date_format="%d/%m/%Y")
    return frame


def sides(tmp_path, frame, **data):
    return [
        frame.iloc[load(tmp_path, SOURCE, side, **data)["input"][:, 0].astype(int)]
        for side in ("train", "eval")
    ]


@pytest.mark.parametrize(
    "split", [{"by": "random"}, {"by": "stratified"}, {"by": "group", "column": "patient"}]
)
def test_each_sample_is_evaluated_in_one_fold(tmp_path, frame, split):
    folds = [sides(tmp_path, frame, split=split | {"folds": 5, "fold": fold}) for fold in range(5)]
    assert sorted(row for _, held in folds for row in held.row) == list(range(500))
    for kept, held in folds:
        assert sorted([*kept.row, *held.row]) == list(range(500))
        counts = np.bincount(held.y, minlength=3)
        if split["by"] == "group":
            assert not set(kept.patient) & set(held.patient)
            assert (abs(counts - [92, 6, 2]) <= [15, 2, 1]).all()
        else:
            assert len(held) == 100
        assert split["by"] != "stratified" or counts.tolist() == [92, 6, 2]


def test_a_fraction_keeps_the_shares_and_is_fitted_to_the_training_side_alone(tmp_path, frame):
    data = {"split": {"by": "stratified"}, "eval_fraction": 0.2}
    kept, held = sides(tmp_path, frame, **data)
    assert np.bincount(held.y).tolist() == [92, 6, 2]
    fitted = load(tmp_path, SOURCE | {"missing": "mean"}, **data)["preparation"]["fitted"]
    assert float(fitted["columns"]["features"][0]["fill"]) == pytest.approx(kept.row.mean())


def test_folds_in_time_are_scikit_learns(tmp_path, frame):
    ordered = frame.sort_values("day")
    for fold, expected in enumerate(TimeSeriesSplit(3).split(ordered)):
        ours = sides(
            tmp_path, frame, split={"by": "time", "column": "day", "folds": 3, "fold": fold}
        )
        assert [set(side.row) for side in ours] == [
            set(ordered.row.iloc[places]) for places in expected
        ]


def test_balancing_repeats_rare_classes_in_training_alone(tmp_path, frame):
    data = {"split": {"by": "stratified"}, "eval_fraction": 0.2}
    kept, held = sides(tmp_path, frame, balance=True, **data)
    assert np.bincount(kept.y).tolist() == [368] * 3
    assert sorted([*set(kept.row), *held.row]) == list(range(500))


@pytest.mark.parametrize(
    ("split", "problem"),
    [
        ({"by": "group"}, "name the 'column'"),
        ({"by": "group", "column": "ward"}, "has no column 'ward'"),
        ({"folds": 3, "fold": 3}, "count from 0"),
        ({"by": "time", "column": "patient"}, "t.csv:2 has 'p"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(tmp_path, frame, split, problem):
    assert problem in refusal(tmp_path, SOURCE, split=split)


@pytest.mark.parametrize("positives", [slice(0, 5), slice(-5, None)])
def test_a_split_in_time_needs_both_classes_on_each_side(tmp_path, positives):
    y = np.zeros(100, int)
    y[positives] = 1
    pd.DataFrame({"row": range(100), "y": y}).to_csv(tmp_path / "t.csv", index=False)
    assert "fall on one side" in refusal(tmp_path, SOURCE, split={"by": "time"})


@pytest.mark.parametrize(
    ("form", "is_sound"),
    [(form, False) for form in ("%m.%Y", "%m%Y", "%d%m%Y", "%d%m%y", "%m%d%y")]
    + [(form, True) for form in ("%Y%m", "%Y%m%d", "%y%m%d")],
)
def test_dates_that_spell_numbers_must_begin_with_the_year(tmp_path, form, is_sound):
    dates = pd.date_range("2019", periods=40, freq="29D" if "d" in form else "ME").strftime(form)
    table = pd.DataFrame({"at": dates, "x": np.arange(40.0), "y": np.arange(40) / 7})
    table.to_csv(tmp_path / "t.csv", index=False)
    source = {"format": "csv", "path": "t.csv", "target": "y", "drop": "at"}
    split = {"by": "time", "column": "at"}
    if is_sound:
        assert load(tmp_path, source, "eval", split=split)["input"].min() == 36
    else:
        assert "seem to end in a year" in refusal(tmp_path, source, split=split)


@pytest.mark.parametrize(("first", "step"), [(20420, 1), (10000, 5000)])
def test_a_count_is_no_date(tmp_path, first, step):
    table = pd.DataFrame(
        {"at": first + step * np.arange(40), "x": np.arange(40.0), "y": np.arange(40) / 7}
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    source = {"format": "csv", "path": "t.csv", "target": "y", "drop": "at"}
    assert load(tmp_path, source, "eval", split={"by": "time", "column": "at"})["input"].min() == 36


@pytest.mark.parametrize(
    ("sizes", "fraction"),
    [([4] * 59 + [40], 0.1), ([7] * 40, 0.2), ([2] * 99 + [10], 0.2), ([1] * 190 + [10], 0.2)],
)
def test_small_strata_give_their_share_together(tmp_path, sizes, fraction):
    labels = np.repeat(range(len(sizes)), sizes)
    frame = pd.DataFrame({"row": range(len(labels)), "y": labels})
    frame.to_csv(tmp_path / "t.csv", index=False)
    kept, held = sides(tmp_path, frame, split={"by": "stratified"}, eval_fraction=fraction)
    assert len(held) == pytest.approx(fraction * len(labels), rel=0.25 if sizes[0] == 2 else 0.02)
    assert sizes[0] == 1 or kept.y.nunique() == len(sizes)
    assert sum(held.y == len(sizes) - 1) == pytest.approx(fraction * sizes[-1], abs=0.9)


def test_the_first_of_each_month_with_a_short_year_is_refused(tmp_path):
    dates = pd.date_range("2019", periods=40, freq="MS").strftime("%m%d%y")
    pd.DataFrame({"at": dates, "row": range(40), "y": 0.5}).to_csv(tmp_path / "t.csv", index=False)
    assert "end in a year" in refusal(tmp_path, SOURCE, split={"by": "time", "column": "at"})


def test_of_several_targets_the_class_is_balanced(tmp_path):
    arrays = {
        "x": np.zeros((20, 1), "f"),
        "kind": np.int64(np.arange(20) < 2),
        "size": np.arange(20.0),
    }
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    source = {
        "format": "npy",
        "inputs": "x.npy",
        "targets": {"kind": "kind.npy", "size": "size.npy"},
    }
    assert np.bincount(load(tmp_path, source, balance=True)["kind"]).tolist() == [18, 18]


def test_months_without_a_zero_in_front_are_refused(tmp_path):
    months = [f"{2008 + i // 12}.{1 + i % 12}" for i in range(40)]
    pd.DataFrame({"at": months, "row": range(40), "y": 0.5}).to_csv(tmp_path / "t.csv", index=False)
    assert "lack a zero" in refusal(tmp_path, SOURCE, split={"by": "time", "column": "at"})


@pytest.mark.parametrize("form", ["%YQ%q", "Q%q %Y", "%m/%Y"])
def test_periods_are_in_the_order_of_time(tmp_path, form):
    quarters = pd.period_range("2001Q1", periods=40, freq="Q").strftime(form)
    frame = pd.DataFrame({"at": quarters, "x": np.arange(40.0), "y": np.arange(40) / 7})
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False)
    source = {"format": "csv", "path": "t.csv", "target": "y", "drop": "at"}
    held = load(tmp_path, source, "eval", split={"by": "time", "column": "at"})["input"]
    assert sorted(held.ravel()) == [36, 37, 38, 39]
