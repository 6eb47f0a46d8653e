"""What a table's cells stand for: categories, identifiers, gaps, and numbers with many digits."""

import json
import string

import numpy as np
import pandas as pd
import pytest
import yaml
from data_files import load, refusal, write
from sklearn.metrics import f1_score

TABLE = {"format": "csv", "path": "t.csv", "target": "y"}
NAMES = [a + b for a in string.ascii_lowercase[:6] for b in string.ascii_lowercase[:6]]


def column(folder, cells, name="a"):
    rows = "".join(f'"{cell}",{i / 7},{i % 2}\n' for i, cell in enumerate(cells))
    write(folder / "t.csv", f"{name},x,y\n{rows}")


def fit(job, table, outputs=2, **keys):
    write(job.folder / "t.csv", table)
    job.config["model"] = {"name": "mlp", "hidden": [], "outputs": outputs}
    job.config["data"]["train"] = TABLE | keys
    job.config["optimizer"] = {"name": "adam", "lr": 0.1}
    return job.train("train.steps=60")


def predict(job, table):
    write(job.folder / "new.csv", table)
    return [json.loads(line) for line in job.tutti("predict", "run", "new.csv").stdout.splitlines()]


@pytest.mark.parametrize(
    "codes",
    [
        ["B6", "AA", "9E"],
        ["SI2", "VS1", "VVS2"],
        ["1st", "2nd", "3rd"],
        ["18-24", "25-34", "65+"],
        ["(-0.5, 1.5]", "(1.5, 3.0]", "(3.0, 9.0]"],
        ["<=50K", ">50K", "Q1"],
        ["36 months", "60 months", "type 2"],
    ],
    ids=" ".join,
)
def test_codes_with_digits_are_categories(tmp_path, codes):
    column(tmp_path, codes * 4)
    order = np.argsort(np.argsort([code.lower() for code in codes]))
    assert load(tmp_path, TABLE)["input"][:, :3].tolist() == np.eye(3)[order].tolist() * 4


@pytest.mark.parametrize("form", ["${}.99", "{}%", "{}.5 kg"])
def test_prices_and_measures_are_no_categories_though_they_repeat(tmp_path, form):
    column(tmp_path, [form.format(1 + i % 3) for i in range(12)])
    assert "which is not a number" in refusal(tmp_path, TABLE)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("contact", [f"{name}@example.org" for name in NAMES]),
        ("contact", ["ann@example.org", "bob@example.org"] * 20),
        ("who", [f"Ann {name}" for name in NAMES]),
        ("code", [f"P{i:04}" for i in range(40)]),
        ("digest", [f"{i * 0x9E3779B97F4A7C15 % 2**64:016x}" for i in range(1, 41)]),
        ("scan", ["/home/ann/a.png", "/home/bob/b.png"] * 20),
        ("Patient Name", NAMES[:10] * 9),
    ],
    ids=range(7),
)
def test_identifiers_stay_out_of_the_model_unless_they_are_listed(job, name, cells):
    column(job.folder, cells, name)
    assert f"column '{name}' holds identifiers" in refusal(job.folder, TABLE)
    listed = load(job.folder, TABLE | {"categorical": name})
    assert listed["input"].shape[1] == len(set(cells)) + 1

    config = yaml.safe_load(job.tutti("init", "t.csv", "--target", "y").stdout)
    assert config["data"]["train"]["drop"] == [name]
    assert cells[0].lower() not in str(load(job.folder, config["data"]["train"])["preparation"])


@pytest.mark.parametrize(
    ("name", "cells", "is_dropped"),
    [
        ("id", range(1, 41), True),
        ("PassengerId", [i * 37 % 101 for i in range(40)], True),
        ("nummer", range(40), True),
        ("year", range(1980, 2020), False),
        ("store_id", [1, 2, 3, 4] * 10, False),
        ("paid", [i * 37 % 101 for i in range(40)], False),
    ],
    ids=range(6),
)
def test_init_drops_numbers_that_only_tell_rows_apart(job, name, cells, is_dropped):
    column(job.folder, cells, name)
    config = yaml.safe_load(job.tutti("init", "t.csv", "--target", "y").stdout)
    assert config["data"]["train"].get("drop") == ([name] if is_dropped else None)


def test_an_address_far_down_a_column_is_refused_too(tmp_path):
    column(tmp_path, ["unknown"] * 1200 + ["ann@example.org"])
    assert "t.csv:1202: column 'a' holds identifiers" in refusal(tmp_path, TABLE)


def test_a_column_without_a_value_in_training_sways_no_prediction(job):
    fit(job, "x,e,y\n" + "-1,,0\n1,<NA>,1\n" * 8, missing="mean")
    empty, filled = predict(job, "x,e\n0.1,\n0.1,5000\n")
    assert (filled["probability"], filled["unseen"]) == (empty["probability"], {"e": "5000"})


def test_equal_numbers_are_one_category_and_long_codes_stay_apart(tmp_path):
    column(tmp_path, ["1", "1.0", "01", "+1e0", "2,50", "2.5", 2**60, 2**60 + 1, "NaN"])
    codes = load(tmp_path, TABLE | {"categorical": "a"})["input"][:, :-1]
    assert codes[:-1].argmax(1).tolist() == [0, 0, 0, 0, 3, 3, 1, 2]
    assert codes[-1].tolist() == [0] * 4


def test_equal_numbers_are_one_class_in_the_order_of_their_values(tmp_path):
    write(tmp_path / "t.csv", "x,y\n0,10\n1,-1\n2,2\n3,-1.0\n4,NaN\n5,2.0\n")
    write(tmp_path / "e.csv", "x,y\n0,10.0\n1,02\n")
    source = TABLE | {"categorical": "y"}
    loaded = load(tmp_path, source)
    assert loaded["preparation"]["classes"] == ["-1", "2", "10"]
    assert loaded["target"].tolist() == [2, 0, 1, 0, 1]
    other = load(tmp_path, source, "eval", eval=TABLE | {"path": "e.csv"})
    assert other["target"].tolist() == [2, 1]


@pytest.mark.parametrize("missing", ["error", "mean", 0])
@pytest.mark.parametrize("labels", [("0", "1"), ("a", "b"), ("0.5", "1.5")], ids=" ".join)
def test_rows_without_a_target_are_left_out_and_counted(tmp_path, missing, labels):
    write(tmp_path / "t.csv", "x,y\n1,{}\n2,\n3,NaN\n,NA\n5,{}\n".format(*labels))
    loaded = load(tmp_path, TABLE | {"missing": missing})
    assert loaded["input"].ravel().tolist() == [1, 5]
    assert "rows left out for lack of a target: 3, such as" in loaded["remarks"]


def test_a_run_says_what_it_left_out(job):
    run = fit(job, "x,y\n1,a\n2,\n3,b\n")
    assert "data.train: rows left out for lack of a target: 1" in run.log
    assert run.summary()["data"] == {"data.train": {"rows left out for lack of a target": 1}}


@pytest.mark.parametrize("form", ["csv", "libsvm"])
def test_a_small_spread_about_a_large_mean_survives_standardising(tmp_path, form):
    times = 1.7e9 + np.random.default_rng(0).uniform(0, 10, size=30)
    line = "{1},{0}\n" if form == "csv" else "{0} 1:{1}\n"
    rows = "".join(line.format(i % 2, time) for i, time in enumerate(times))
    write(tmp_path / "t.csv", "x,y\n" + rows if form == "csv" else rows)
    source = TABLE if form == "csv" else {"format": form, "path": "t.csv"}
    inputs = load(tmp_path, source, transforms=["standardize"])["input"]
    assert inputs.dtype == np.float32
    np.testing.assert_allclose(inputs[:, 0], (times - times.mean()) / times.std(), atol=1e-5)


def test_such_a_target_is_predicted_with_all_its_digits(job):
    job.config["loss"] = "mse"
    job.config["data"]["transforms"] = ["standardize"]
    rows = "".join(f"{1e9 + i},{1e10 + 2 * i}\n" for i in range(16))
    fit(job, "x,y\n" + rows, 1, standardize_target=True)
    assert predict(job, "x\n1000000003\n")[0]["value"] == pytest.approx(1e10 + 6, abs=0.5)


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (["01", "02"], {}),
        (["0.0", "1.0"], {}),
        *((pair, {"categorical": "y"}) for pair in (["-1", "+1"], ["90210", "01234"])),
    ],
    ids=range(4),
)
def test_labels_come_back_as_they_went_in(job, labels, keys):
    fit(job, "x,y\n" + "-1,{}\n1,{}\n".format(*labels) * 8, 3, **keys)
    assert [record["label"] for record in predict(job, "x\n-1\n1\n")] == labels


def test_libsvms_signs_come_back_and_its_new_features_are_named(job):
    write(job.folder / "a.svm", "-1 1:1\n+1 2:1\n" * 8)
    job.config["model"]["outputs"] = 2
    job.config["data"]["train"] = {"format": "libsvm", "path": "a.svm"}
    job.train("train.steps=30")
    first, second = predict(job, "1:1\n2:1 7:0.5\n")
    assert (first["label"], second["label"]) == ("-1", "+1")
    assert (first.get("unseen"), second["unseen"]) == (None, {"7": "0.5"})


def test_init_takes_signs_for_classes(job):
    write(job.folder / "t.csv", "x,y\n" + "0.5,-1\n1.5,1\n" * 8)
    config = yaml.safe_load(job.tutti("init", "t.csv", "--target", "y").stdout)
    assert (config["model"]["outputs"], config["loss"]) == (2, "cross_entropy")


def test_an_unseen_category_is_named_in_its_record_and_counted_in_evaluation(job):
    write(job.folder / "e.csv", "country,y\nFR,a\nSpain,b\n")
    job.config["data"]["eval"] = {"format": "csv", "path": "e.csv"}
    run = fit(job, "country,y\n" + "France,a\nSpain,b\n" * 8)
    assert "data.eval: rows with a category that training did not see: 1" in run.log
    records = predict(job, "country\nFrance\nFR\n")
    assert [record.get("unseen") for record in records] == [None, {"country": "FR"}]


def test_a_row_of_missing_cells_keeps_its_place_and_a_row_of_units_is_refused(job):
    job.config["loss"] = "mse"
    run = fit(job, "a,b,y\n-,-,-\n1,2,3.5\n3,8,0.5\n", 1, missing="mean")
    records = predict(job, "a,b\n1,2\n,\n\n3,NA\n")
    expected = run.predict(np.float32([[1, 2], [2, 5], [3, 5]]))[:, 0]
    np.testing.assert_allclose([record["value"] for record in records], expected, atol=1e-5)
    assert [record.get("missing") for record in records] == [None, {"a": "", "b": ""}, {"b": "NA"}]
    write(job.folder / "new.csv", "a,b\n-,-\n1,2\n")
    assert "row of units" in job.tutti("predict", "run", "new.csv", status=2).stderr


def test_two_classes_give_both_probabilities(job):
    job.config["loss"] = "binary_cross_entropy"
    run = fit(job, "x,y\n" + "-1,0\n1,1\n" * 8, 1)
    yes = 1 / (1 + np.exp(-run.predict(np.float32([[-0.2], [0.3]]))[:, 0]))
    records = predict(job, "x\n-0.2\n0.3\n")
    np.testing.assert_allclose([record["probabilities"][1] for record in records], yes, atol=1e-5)


def test_a_table_of_many_columns_is_found_by_name_in_another_case(tmp_path):
    """A search of the header for each name would take minutes."""
    count = 30_000
    names = [f"c{i}" for i in range(count)]
    numbers = ",".join(map(str, range(count)))
    write(tmp_path / "t.csv", f"{','.join(names)},y\n{numbers},0\n{numbers},1\n")
    write(tmp_path / "e.csv", f"Y,{','.join(reversed(names)).upper()}\n1,{numbers}\n")
    loaded = load(tmp_path, TABLE, "eval", eval=TABLE | {"path": "e.csv"})
    assert loaded["input"][0].tolist() == list(reversed(range(count)))


def test_a_row_past_the_limit_is_refused(tmp_path):
    write(tmp_path / "t.csv", b"a,y\n1,0\n2,1\n" + b"9" * (65 << 20) + b",0\n")
    assert "t.csv:4: a line may have at most 64 MiB" in refusal(tmp_path, TABLE)


@pytest.mark.parametrize("units", [["mW", "kW", "MW"], ["m", "k", "M"], ["Gb/s", "baud", "GB/s"]])
def test_symbols_whose_case_may_matter_are_never_merged(tmp_path, units):
    column(tmp_path, units * 12)
    assert f"both '{units[0]}' and '{units[2]}'" in refusal(tmp_path, TABLE)


def test_ip_addresses_are_identifiers(tmp_path):
    column(tmp_path, [f"10.0.{i}.7" for i in range(36)])
    assert "holds identifiers" in refusal(tmp_path, TABLE)


@pytest.mark.parametrize(("name", "form"), [("time", "{}:30"), ("lap time", "0{}:30")])
def test_what_may_be_a_duration_is_not_taken_for_a_time_of_day(tmp_path, name, form):
    cells = [form.format(hour) for hour in range(1, 9)]
    column(tmp_path, cells, name)
    assert "may be a time of day or a duration" in refusal(tmp_path, TABLE)
    column(tmp_path, cells, "clock time")
    angles = 2 * np.pi * (np.arange(1, 9) + 0.5) / 24
    expected = np.stack([np.sin(angles), np.cos(angles)], 1)
    np.testing.assert_allclose(load(tmp_path, TABLE)["input"][:, :2], expected, atol=1e-6)


def test_a_kept_column_comes_back_with_its_blanks(job):
    fit(job, "x,y\n" + "-1,0\n1,1\n" * 8)
    write(job.folder / "new.csv", 'id,x\n" a ",1\nb  ,2\n"c\r\nd",3\n')
    job.tutti("predict", "run", "new.csv", "--keep", "id", "-o", "out.csv")
    given, kept = (pd.read_csv(job.folder / name)["id"] for name in ("new.csv", "out.csv"))
    assert kept.tolist() == given.tolist()


def test_true_and_false_among_several_targets_are_1_and_0(job):
    job.config["data"] = {"train": {"format": "csv", "path": "t.csv", "target": ["u", "v"]}}
    job.config["model"]["outputs"] = 2
    job.config["loss"] = "binary_cross_entropy"
    runs = []
    for kind in (int, bool):
        rows = "".join(f"{i / 40},{i % 2},{kind(i > 9)}\n" for i in range(40))
        (job.folder / "t.csv").write_text("x,u,v\n" + rows)
        runs.append(job.train(output=kind.__name__))
    runs[0].assert_same_weights(runs[1])


@pytest.mark.parametrize("loss", ["cross_entropy", "kl_divergence"])
def test_one_hot_columns_name_the_classes(job, loss):
    job.config["loss"] = loss
    fit(job, "x,yes,no\n" + "1.5,1,0\n-1.5,0,1\n" * 8, target=["yes", "no"])
    assert [row["label"] for row in predict(job, "x\n2\n-2\n")] == ["yes", "no"]


def test_of_the_columns_yes_and_no_the_first_is_positive_in_any_order(job):
    rows = [(1.5, 1)] * 3 + [(-1.5, 0)] * 10 + [(-1.5, 1)] * 3
    table = "x,yes,no\n" + "".join(f"{x},{y},{1 - y}\n" for x, y in rows)
    job.config["data"]["eval"] = TABLE | {"target": ["no", "yes"]}
    job.config["eval"] = {"metrics": ["f1"]}
    run = fit(job, table, target=["yes", "no"])
    expected = f1_score([y for _, y in rows], [int(x > 0) for x, _ in rows])
    assert run.summary()["eval"]["f1"] == pytest.approx(expected)


@pytest.mark.parametrize("names", [["low", "mid", "high"], ["low", "high"]])
def test_named_classes_are_not_regressed_on(job, names):
    write(job.folder / "t.csv", "x,y\n" + "".join(f"{i}.5,{y}\n" for i, y in enumerate(names * 6)))
    job.config["data"]["train"] = TABLE
    assert "use cross_entropy" in job.train("loss=mse", "model.outputs=1", status=2).log
    job.train("loss=cross_entropy", f"model.outputs={len(names)}")


@pytest.mark.parametrize(
    ("name", "own"),
    [("notes", [f"asked for {name}" for name in NAMES[:9]]), ("a", ["ring 555-123-4567 first"])],
)
def test_a_few_notes_among_stock_phrases_are_no_categories(tmp_path, name, own):
    column(tmp_path, ["no remarks", "fine", "all well"] * 70 + own, name)
    assert "holds identifiers" in refusal(tmp_path, TABLE)
