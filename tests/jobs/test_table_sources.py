"""Parquet, JSON Lines and CSV are one table, with dates, labels, images and embeddings."""

import gzip
import json
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from data_files import encoded, levels, load, photo, refusal


def orders(rows=300):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "amount": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows) * 1e3),
            "ratio": random.random(rows).astype(np.float32),
            "items": pd.array(random.choice([1, 2, None], rows), "Int64"),
            "city": pd.Categorical(random.choice(["Zürich", 'a "b", c', "two\nlines", None], rows)),
            "gift": random.random(rows) < 0.5,
            "day": pd.Timestamp("2021-03-01")
            + pd.to_timedelta(random.integers(900, size=rows), "D"),
            "at": pd.Timestamp("2021-03-01", tz="Europe/Paris")
            + pd.to_timedelta(random.integers(10**7, size=rows), "s"),
            "y": random.choice(["no", "yes"], rows),
        }
    )


def table(path, form="csv", **keys):
    return {"format": form, "path": path, "target": "y", "missing": "mean"} | keys


def write_lines(frame, file):
    texts = frame.astype({"day": str, "at": str, "ratio": str}).astype({"ratio": float})
    texts.to_json(file, orient="records", lines=True, double_precision=15)


WRITERS = {
    "t.parquet": lambda frame, file: frame.to_parquet(file, row_group_size=70),
    "zstd.parquet": lambda frame, file: (
        frame.iloc[::-1]
        .iloc[::-1]
        .set_axis(frame.index * 2 + frame.index % 2)
        .to_parquet(file, compression="zstd")
    ),
    "t.jsonl": write_lines,
    "t.jsonl.gz": write_lines,
    "t.csv.gz": lambda frame, file: frame.to_csv(file),
    "t.csv.xz": lambda frame, file: frame.to_csv(file),
    "utf16.csv": lambda frame, file: frame.to_csv(file, sep="\t", encoding="utf-16"),
    "cp1252.csv": lambda frame, file: frame.to_csv(file, sep=";", decimal=",", encoding="cp1252"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_samples_of_its_csv(tmp_path, name):
    orders().to_csv(tmp_path / "plain.csv", index=False)
    WRITERS[name](orders(), tmp_path / name)
    keys = {"encoding": "windows-1252"} if "1252" in name else {}
    ours, plain = (
        load(tmp_path, table(name, name.split(".")[1], **keys)),
        load(tmp_path, table("plain.csv")),
    )
    assert plain["input"].shape == (300, 3 + 3 + 2 + 8 + 10)
    np.testing.assert_array_equal(ours["input"], plain["input"])
    np.testing.assert_array_equal(ours["target"], plain["target"])


def test_a_changed_file_gets_a_new_copy_and_a_damaged_one_is_named(tmp_path):
    file = tmp_path / "t.parquet"
    for rows in (50, 300):
        pq.write_table(pa.table(orders(rows)), file, row_group_size=100, write_page_checksum=True)
        assert len(load(tmp_path, table("t.parquet", "parquet"))["input"]) == rows
    content = bytearray(file.read_bytes())
    content[pq.read_metadata(file).row_group(1).column(1).data_page_offset - 9] ^= 1
    file.write_bytes(content)
    assert "t.parquet: rows 101 to 200" in refusal(tmp_path, table("t.parquet", "parquet"))
    file.write_bytes(content[:-20])
    assert "t.parquet: it is no Parquet file, or it is cut short" in refusal(
        tmp_path, table("t.parquet", "parquet")
    )
    packed = bytearray(gzip.compress(orders().to_csv().encode(), compresslevel=0))
    packed[-100] ^= 1
    (tmp_path / "t.csv.gz").write_bytes(packed)
    assert "t.csv.gz: the archive is damaged" in refusal(tmp_path, table("t.csv.gz"))


def test_a_column_of_an_unknown_type_is_named_with_its_row_until_it_is_dropped(tmp_path):
    rows = [{"x": 1, "y": 0, "meta": None}, {"x": 2, "y": 1, "meta": {"a": 1}}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    for name, place in (("t.parquet", "t.parquet, row 2"), ("t.jsonl", "t.jsonl:3")):
        source = table(name, name[2:])
        assert f"{place}: column 'meta'" in refusal(tmp_path, source)
        assert load(tmp_path, source | {"drop": "meta"})["input"].tolist() == [[1], [2]]


def column_of(tmp_path, cells, separator=",", **keys):
    frame = pd.DataFrame({"x": cells, "y": np.arange(len(cells)) % 2})
    frame.to_csv(tmp_path / "t.csv", index=False, sep=separator)
    return table("t.csv", **keys)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234,567.5", "-1,000", "12"],
        ["1.234.567,5", "-1.000", "12"],
        ["1\u202f234\u202f567,5", "-1 000", "12"],
        ["1'234'567.5", "-1'000", "12"],
        ["12,34,567.5", "-1,000", "12"],
    ],
)
def test_separators_of_thousands_are_read_where_the_decimal_one_is_certain(tmp_path, cells):
    assert load(tmp_path, column_of(tmp_path, cells, ";"))["input"][:, 0].tolist() == [
        1234567.5,
        -1000,
        12,
    ]


def test_doubtful_thousands_and_dates_are_refused_until_a_key_decides(tmp_path):
    source = column_of(tmp_path, ["1,234", "12"])
    assert "set 'decimal'" in refusal(tmp_path, source)
    assert load(tmp_path, source | {"decimal": "point"})["input"][0] == 1234
    source = column_of(tmp_path, ["03/04/2021", "05/06/2021"])
    assert "set 'date_order'" in refusal(tmp_path, source)
    american = load(tmp_path, source | {"date_order": "mdy"})["input"]
    np.testing.assert_array_equal(
        american, load(tmp_path, column_of(tmp_path, ["2021-03-04", "2021-05-06"]))["input"]
    )


def test_a_first_date_that_reads_alike_in_two_orders_decides_nothing(tmp_path):
    assert "set 'date_order'" in refusal(
        tmp_path, column_of(tmp_path, ["01/01/2022", "03/07/2022"])
    )
    american = load(tmp_path, column_of(tmp_path, ["01/01/2022", "03/07/2022", "03/14/2022"]))
    plain = load(tmp_path, column_of(tmp_path, ["2022-01-01", "2022-03-07", "2022-03-14"]))
    np.testing.assert_array_equal(american["input"], plain["input"])


def test_no_level_of_pandas_index_is_a_feature(tmp_path):
    index = pd.MultiIndex.from_product([[0, 1], [5, 6]])
    pd.DataFrame({"x": [1.5, 2, 3, 4], "y": 0}, index).to_parquet(tmp_path / "t.parquet")
    assert load(tmp_path, table("t.parquet", "parquet"))["input"].tolist() == [[1.5], [2], [3], [4]]


@pytest.mark.parametrize("index", [["row"], ["row", "shop"]])
def test_a_named_pandas_index_is_a_feature_only_if_a_key_names_it(tmp_path, index):
    frame = pd.DataFrame({"row": [7, 1, 4, 2], "shop": [1, 1, 2, 2], "x": [1.5, 2, 3, 4], "y": 0})
    frame.set_index(index).to_parquet(tmp_path / "t.parquet")
    source = table("t.parquet", "parquet")
    expected = pd.read_parquet(tmp_path / "t.parquet").drop(columns="y")
    np.testing.assert_array_equal(load(tmp_path, source)["input"], expected)
    named = load(tmp_path, source | {"features": ["x", "row"]})
    np.testing.assert_array_equal(named["input"], frame[["x", "row"]])
    assert (
        load(tmp_path, source | {"categorical": "row"})["input"].shape[1] == expected.shape[1] + 4
    )


def write_typed(frame, file):
    if file.suffix == ".parquet":
        frame.to_parquet(file)
    else:
        frame.to_json(file, orient="records", lines=True)
    return table(file.name, file.suffix[1:])


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
@pytest.mark.parametrize(
    "codes", [["3.1", "3.10"], ["01", "1", "2"], ["3.1", "3.10", "a", "b", "c"]]
)
def test_different_texts_that_spell_one_number_are_different_categories(tmp_path, name, codes):
    frame = pd.DataFrame({"x": codes * 4, "y": codes[::-1] * 4})
    source = write_typed(frame, tmp_path / name) | {"categorical": ["x", "y"]}
    loaded = load(tmp_path, source)
    np.testing.assert_array_equal(loaded["input"], pd.get_dummies(frame.x))
    np.testing.assert_array_equal(loaded["target"], pd.Categorical(frame.y).codes)
    assert loaded["preparation"]["classes"] == codes
    source = write_typed(frame.assign(x=1.5, y=[[code] for code in frame.x]), tmp_path / name)
    loaded = load(tmp_path, source | {"label_separator": " "})
    np.testing.assert_array_equal(loaded["target"], pd.get_dummies(frame.x))


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_texts_are_numbers_unless_two_spell_the_same(tmp_path, name):
    frame = pd.DataFrame({"x": ["3.10", "3.9"] * 2, "y": ["3.1", "3.9"] * 2})
    source = write_typed(frame, tmp_path / name)
    np.testing.assert_allclose(load(tmp_path, source)["input"][:, 0], frame.x.astype(float))
    other = write_typed(frame.assign(y=frame.x), tmp_path / f"other.{name}")
    held = {"eval": {key: other[key] for key in ("format", "path")}}
    assert "no class '3.10'" in refusal(tmp_path, source | {"categorical": "y"}, "eval", **held)
    for column in frame:
        write_typed(frame.assign(**{column: ["3.1", "3.10"] * 2}), tmp_path / name)
        assert "has both '3.1' and '3.10'" in refusal(tmp_path, source)


@pytest.mark.parametrize(("own", "other"), [("1", "01"), ("01", "1")])
def test_a_text_is_not_the_class_that_spells_its_number_otherwise(tmp_path, own, other):
    frame = pd.DataFrame({"x": 0.5, "y": ["0", own] * 2})
    source = write_typed(frame, tmp_path / "t.jsonl") | {"categorical": "y"}
    held = {"eval": {"format": "jsonl", "path": "e.jsonl"}}
    for labels in (frame.y, frame.y.astype(float)):
        write_typed(frame.assign(y=labels), tmp_path / "e.jsonl")
        assert load(tmp_path, source, "eval", **held)["target"].tolist() == [0, 1, 0, 1]
    write_typed(frame.assign(y=other), tmp_path / "e.jsonl")
    frame.assign(y=other).to_csv(tmp_path / "e.csv", index=False)
    for file in (held["eval"], {"format": "csv", "path": "e.csv"}):
        assert f"no class '{other}'" in refusal(tmp_path, source, "eval", eval=file)


def test_equal_numbers_in_json_are_one_category(tmp_path):
    rows = [{"x": x, "y": y} for x, y in [(1, 1), (1.0, 1.0), (2, 0), ("NA", 0)]]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    loaded = load(tmp_path, table("t.jsonl", "jsonl", categorical=["x", "y"]))
    assert loaded["input"].tolist() == [[1, 0], [1, 0], [0, 1], [0, 0]]
    assert loaded["target"].tolist() == [1, 1, 0, 0]


def test_images_that_two_folders_have_are_refused_until_one_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("id,y\n0,1\n")
    for seed, folder in enumerate(["images", "test"]):
        (tmp_path / folder).mkdir()
        photo(4, 4, seed).save(tmp_path / folder / "0.png")
    assert "set 'image_root'" in refusal(tmp_path, table("t.csv", image="id"))
    (tmp_path / "images/0.png").unlink()
    np.testing.assert_array_equal(
        levels(load(tmp_path, table("t.csv", image="id")))[0], photo(4, 4, 1)
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S.%f",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y %H:%M",
        "%d-%b-%y %H:%M",
    ],
)
def test_a_date_in_any_spelling_becomes_its_calendar_features(tmp_path, spelling):
    dates = pd.Series(
        [datetime(2024, 3, 2, 0, 30), datetime(1999, 12, 31, 18), datetime(2024, 2, 29, 12, 5)]
    )
    features = load(tmp_path, column_of(tmp_path, dates.dt.strftime(spelling)))["input"]
    at = dates.dt
    turns = [
        (at.day_of_year - 1) / (365 + at.is_leap_year),
        (at.day - 1) / at.days_in_month,
        at.day_of_week / 7,
        (at.hour + at.minute / 60) / 24,
    ]
    expected = [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]
    expected.insert(6, at.day_of_week >= 5)
    expected.insert(0, (dates - datetime(2020, 1, 1)) / pd.Timedelta(days=3652.425))
    np.testing.assert_allclose(features, np.stack(expected, 1).astype(float), atol=1e-6)


def test_sets_of_labels_are_multi_hot_however_they_are_written(tmp_path):
    sets = [["dog", "cat"], [], ["sea lion"], ["cat"]]
    frame = pd.DataFrame({"x": range(4), "tags": sets, "y": sets})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "python.csv")
    pd.read_parquet(tmp_path / "t.parquet").to_csv(tmp_path / "numpy.csv")
    frame.assign(y=["|".join(own) for own in sets]).to_csv(tmp_path / "bars.csv")
    expected = [[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 0]]
    for source in (
        table("t.parquet", "parquet"),
        table("python.csv"),
        table("numpy.csv"),
        table("bars.csv", label_separator="|"),
    ):
        loaded = load(tmp_path, source)
        assert loaded["target"].tolist() == loaded["input"][:, 1:].tolist() == expected
        assert loaded["preparation"]["classes"] == ["cat", "dog", "sea lion"]


@pytest.mark.parametrize(
    ("form", "cells"),
    [
        *((form, ["1|2", "", None, "2"]) for form in ("parquet", "jsonl")),
        *((form, [[1, 2], [], None, [2]]) for form in ("parquet", "jsonl", "csv")),
    ],
)
def test_a_null_is_a_missing_set_of_labels_and_not_an_empty_one(tmp_path, form, cells):
    frame = pd.DataFrame({"x": range(4), "y": cells})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "t.csv")
    source = table(f"t.{form}", form, label_separator="|")
    for side in ("train", "eval"):
        loaded = load(tmp_path, source, side, eval={"format": form, "path": f"t.{form}"})
        assert loaded["input"].ravel().tolist() == frame.dropna().x.tolist()
        assert loaded["target"].tolist() == [[1, 1], [0, 0], [0, 1]]
        assert "for lack of a target: 1" in loaded["remarks"]


def test_images_come_from_paths_or_bytes_and_a_missing_one_names_its_row(tmp_path):
    images = [photo(12, 16, seed) for seed in range(3)]
    (tmp_path / "t").mkdir()
    for number, image in enumerate(images):
        image.save(tmp_path / f"t/{number:03}.png")
    frame = pd.DataFrame({"id": ["000", "001.png", "002"], "size": [1, 2, 3], "y": [0, 1, 0]})
    frame.to_csv(tmp_path / "t.csv")
    frame.assign(id=[{"bytes": encoded(image), "path": None} for image in images]).to_parquet(
        tmp_path / "t.parquet"
    )
    for source in (
        table("t.csv", image="id"),
        table("t.parquet", "parquet", image="id", features="size"),
    ):
        loaded = load(tmp_path, source)
        np.testing.assert_array_equal(levels(loaded), np.stack(images))
    assert loaded["features"].tolist() == [[1], [2], [3]]
    for side in "train", "eval":
        standard = load(tmp_path, source, side, eval=source, transforms=["standardize"])["features"]
        assert standard.ravel() == pytest.approx([-(1.5**0.5), 0, 1.5**0.5])
    (tmp_path / "t/001.png").unlink()
    assert "t.csv:3: there is no image '001.png'" in refusal(tmp_path, table("t.csv", image="id"))


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_column_that_begins_empty_has_the_type_of_its_values(tmp_path, form, files):
    colours = [None] * 1100 + ["blue", "red"] * 10
    frame = pd.DataFrame({"x": np.arange(1120) % 7, "colour": colours, "y": 0.5})
    for i, part in enumerate([frame] if files == 1 else [frame[:1100], frame[1100:]]):
        getattr(part, f"to_{form}")(tmp_path / f"t{i}.{form}", index=False)
    expected = pd.get_dummies(frame[["x", "colour"]]).to_numpy(float)
    np.testing.assert_array_equal(load(tmp_path, table(f"t*.{form}", form))["input"], expected)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_is_its_seconds(tmp_path, unit):
    waits = pd.Series(pd.to_timedelta(["90s", "-2h", "3 days", "1500ms", None])).dt.as_unit(unit)
    pd.DataFrame({"wait": waits, "y": 0.5}).to_parquet(tmp_path / "t.parquet")
    loaded = load(tmp_path, table("t.parquet", "parquet", missing=0))
    np.testing.assert_array_equal(loaded["input"][:, 0], waits.dt.total_seconds().fillna(0))


@pytest.mark.parametrize("unit", ["D", "s", "ms"])
def test_a_timedelta_in_csv_is_its_seconds(tmp_path, unit):
    spans = pd.Series(pd.to_timedelta(np.random.default_rng(0).integers(-9000, 9000, 40), unit))
    frame = pd.DataFrame({"wait": spans.mask(spans.index == 3), "y": spans})
    frame.to_csv(tmp_path / "t.csv", index=False)
    loaded = load(tmp_path, table("t.csv", missing="mean"))
    waits = frame.wait.dt.total_seconds()
    np.testing.assert_allclose(loaded["input"][:, 0], waits.fillna(waits.mean()), 1e-6)
    np.testing.assert_allclose(loaded["target"], spans.dt.total_seconds(), 1e-6)


def in_berlin(years):
    days = [f"{year}-{day} 12:00" for year in years for day in ("03-24", "03-31", "07-01", "10-28")]
    return pd.to_datetime(days).tz_localize("Europe/Berlin")


@pytest.mark.parametrize(
    "column",
    [
        *(
            pd.period_range("1969-12-29", periods=12, freq=frequency)
            for frequency in ("D", "M", "Q-MAR", "Y", "W", "W-WED", "W-SAT", "h", "15min", "s")
        ),
        pd.date_range("1969-12-29", periods=12),
        pd.date_range("1969-12-29 01:00", periods=12, freq="7h"),
        pd.date_range("2020-03-01", periods=12, freq="50h", tz="America/St_Johns"),
        pd.date_range("2020-03-01", periods=12, tz="UTC"),
        in_berlin(range(2036, 2046)),
        pd.to_timedelta(range(-6, 6), "h"),
    ],
    ids=lambda column: str(column.dtype),
)
def test_parquet_spells_times_as_a_csv_file_does(tmp_path, column):
    frame = pd.DataFrame({"x": 0.5, "y": column})
    frame.to_parquet(tmp_path / "t.parquet")
    loaded = load(tmp_path, table("t.parquet", "parquet", categorical="y"))
    labels = np.array(loaded["preparation"]["classes"])[loaded["target"]]
    assert labels.tolist() == frame.y.to_csv(index=False, header=False).splitlines()


def test_midnight_is_one_category_in_every_batch_and_format(tmp_path):
    times = pd.to_datetime(["2020-01-01 00:00"] * 5000 + ["2020-01-01 12:00"] * 9)
    frame = pd.DataFrame({"v": times, "y": 0.5})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    source = table("t.parquet", "parquet", categorical="v")
    for side in ("train", "eval"):
        loaded = load(tmp_path, source, side, eval={"format": "csv", "path": "t.csv"})
        assert loaded["input"].sum(0).tolist() == [5000, 9]


def test_durations_order_a_split_in_time(tmp_path):
    hours = np.random.default_rng(0).permutation(40)
    pd.DataFrame({"t": pd.to_timedelta(hours, "h"), "y": hours}).to_parquet(tmp_path / "t.parquet")
    split = {"split": {"by": "time", "column": "t"}, "eval_fraction": 0.25}
    held_out = load(tmp_path, table("t.parquet", "parquet"), "eval", **split)["target"]
    assert sorted(held_out) == list(range(30, 40))


def test_a_timedelta_in_json_is_its_seconds(tmp_path):
    frame = pd.DataFrame({"wait": pd.to_timedelta(["-90s", "1500ms", "3 days"] * 4), "y": 0.5})
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    assert load(tmp_path, table("t.jsonl", "jsonl"))["input"][:3, 0].tolist() == [-90, 1.5, 259200]


def test_many_timedeltas_in_json_are_no_identifiers(tmp_path):
    seconds = np.arange(-20, 20) * 25200 + 0.125
    frame = pd.DataFrame({"wait": pd.to_timedelta(seconds, "s"), "y": 0.5})
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    np.testing.assert_array_equal(load(tmp_path, table("t.jsonl", "jsonl"))["input"][:, 0], seconds)


def test_int96_timestamps_keep_the_zone_that_pandas_records(tmp_path):
    times = pd.date_range("2024", periods=40, freq="200h", tz="America/New_York")
    frame = pd.DataFrame({"at": times, "y": 0.5})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    ours, expected = (load(tmp_path, table(f"t.{kind}", kind)) for kind in ("parquet", "csv"))
    np.testing.assert_array_equal(ours["input"], expected["input"])


@pytest.mark.parametrize(
    ("trained", "later", "problem"),
    [
        ("America/New_York", "t.jsonl", "were local"),
        ("Europe/London", "t.jsonl", "were local"),
        ("UTC", "tokyo.csv", "were in UTC"),
        ("UTC", "t.jsonl", None),
        ("Europe/London", "tokyo.csv", None),
    ],
)
def test_times_in_utc_do_not_stand_for_local_ones(tmp_path, trained, later, problem):
    frame = pd.DataFrame({"at": pd.date_range("2024", periods=40, freq="200h", tz=trained), "y": 1})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    frame.assign(at=frame["at"].dt.tz_convert("Asia/Tokyo")).to_csv(tmp_path / "tokyo.csv")
    sets = table("t.parquet", "parquet"), "eval"
    other = table(later, later.partition(".")[2])
    if problem:
        assert problem in refusal(tmp_path, *sets, eval=other)
    else:
        assert len(load(tmp_path, *sets, eval=other)["input"]) == 40


def test_a_label_that_is_stored_as_text_is_not_taken_for_missing(tmp_path):
    pd.DataFrame({"x": 0.5, "y": [".", "?", None] * 4}).to_parquet(tmp_path / "t.parquet")
    assert "the target 'y' is '?'" in refusal(tmp_path, table("t.parquet", "parquet"))
    assert len(load(tmp_path, table("t.parquet", "parquet", categorical="y"))["target"]) == 8


def test_a_column_that_only_a_later_file_has_is_counted(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 2], "income": [0.25, 3], "y": 0.5})
    frame.drop(columns="income").to_csv(tmp_path / "1.csv")
    frame.to_csv(tmp_path / "2.csv", index=False)
    assert "columns that the first lacks" in load(tmp_path, table("?.csv"))["remarks"]


@pytest.mark.parametrize("name", ["", "Unnamed: 2"])
def test_values_without_a_name_are_not_passed_over(tmp_path, name):
    pd.DataFrame({"x": [0.5, 2], name: [0.25, 3], "y": 0.5}).to_csv(tmp_path / "t.csv")
    assert "column 3 has values, but" in refusal(tmp_path, table("t.csv"))
    assert load(tmp_path, table("t.csv", features="x"))["input"].shape == (2, 1)


@pytest.mark.parametrize("name", ["t.csv.tar", "t.csv.tar.gz"])
def test_a_table_in_a_tar_archive_is_named_as_that(tmp_path, name):
    pd.DataFrame({"x": [1, 2], "y": 0.5}).to_csv(tmp_path / name, index=False)
    assert "is a tar archive" in refusal(tmp_path, table(name))


@pytest.mark.parametrize("right", [True, False])
def test_the_intervals_of_pandas_are_classes(tmp_path, right):
    frame = pd.DataFrame({"x": 0.5, "y": pd.cut(np.arange(12) - 5.5, 3, right=right)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    loaded = load(tmp_path, table("t.csv"))
    labels = np.array(loaded["preparation"]["classes"])[loaded["target"]]
    assert labels.tolist() == frame.y.astype(str).tolist()


def test_sodium_is_not_taken_for_a_missing_label(tmp_path):
    pd.DataFrame({"x": 0.5, "y": ["Na", "K", "Cl"] * 4}).to_csv(tmp_path / "t.csv", index=False)
    assert "categorical" in refusal(tmp_path, table("t.csv"))
    assert len(load(tmp_path, table("t.csv", categorical="y"))["target"]) == 12


def test_a_few_terms_in_days_stay_categories(tmp_path):
    frame = pd.DataFrame({"term": ["30 days", "60 days"] * 4, "y": 0.5})
    frame.to_csv(tmp_path / "t.csv", index=False)
    loaded = load(tmp_path, table("t.csv"))
    np.testing.assert_array_equal(loaded["input"], pd.get_dummies(frame.term))


def test_a_column_of_many_categories_gets_embeddings_that_learn_and_export(job):
    random = np.random.default_rng(0)
    shops = random.integers(150, size=3000)
    frame = pd.DataFrame(
        {"shop": [f"s{shop}" for shop in shops], "y": random.integers(3, size=150)[shops]}
    )
    frame.to_csv(job.folder / "t.csv", index=False)
    job.config["data"] = {"train": table("t.csv"), "eval_fraction": 0.1}
    job.config["optimizer"] = {"name": "adam", "lr": 0.02}
    run = job.train("train.batch_size=100", ranks=2)
    assert run.weights()["category_embeddings.weight"].shape[0] == 151
    assert run.summary()["eval"]["accuracy"] > 0.98
    pd.DataFrame({"shop": [*frame.shop[:20], "new"]}).to_parquet(job.folder / "new.parquet")
    records = list(map(json.loads, job.tutti("predict", "run", "new.parquet").stdout.splitlines()))
    assert [record["class"] for record in records[:20]] == frame.y[:20].tolist()
    assert records[20]["unseen"] == {"shop": "new"}


def test_the_keys_of_hives_partitions_are_columns(job):
    frame = pd.DataFrame(
        {
            "x": np.arange(24) / 7,
            "year": [2023, 2024] * 12,
            "city": ["São Paulo", "a/b", "Oslo"] * 8,
            "y": ["no"] * 12 + ["yes"] * 12,
        }
    )
    folder = job.folder / "sales/split=train"
    frame.to_parquet(folder, partition_cols=["year", "city", "y"])
    pd.read_parquet(folder).to_csv(job.folder / "t.csv", index=False)
    expected = load(job.folder, table("t.csv"))
    config = yaml.safe_load(job.tutti("init", "sales", "--target", "y").stdout)
    for source in (table("sales/**/*.parquet", "parquet"), config["data"]["train"]):
        loaded = load(job.folder, source)
        for field in ("input", "target"):
            np.testing.assert_array_equal(loaded[field], expected[field])


@pytest.mark.parametrize("separator", [",", ";"])
def test_csv_files_get_the_keys_of_their_partitions_too(job, separator):
    frame = pd.DataFrame(
        {
            "x": np.arange(24) / 7,
            "year": [2023] * 12 + [2024] * 12,
            "city": (["Oslo"] * 6 + ["São Paulo, SP"] * 6) * 2,
            "y": ["no"] * 18 + ["yes"] * 6,
        }
    )
    for (year, city, y), part in frame.groupby(["year", "city", "y"]):
        folder = job.folder / f"sales/split=train/x=1/year={year}/city={city}/y={y}"
        folder.mkdir(parents=True)
        part[["x", "year"]].to_csv(folder / "part.csv", sep=separator, index=False)
    frame.to_csv(job.folder / "t.csv", index=False)
    expected = load(job.folder, table("t.csv"))
    config = yaml.safe_load(job.tutti("init", "sales", "--target", "y").stdout)
    for source in (table("sales/**/*.csv"), config["data"]["train"]):
        loaded = load(job.folder, source)
        for field in ("input", "target"):
            np.testing.assert_array_equal(loaded[field], expected[field])
    # A key must not fill the place of a cell that is missing.
    (folder / "short.csv").write_text("x,year\n1,2024\n2\n")
    assert "short.csv:3: the row has" in refusal(job.folder, table("sales/**/*.csv"))
