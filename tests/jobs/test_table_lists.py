"""Cells that are lists, as pandas writes them, are sets of labels or else refused."""

import numpy as np
import pandas as pd
import pytest
from data_files import load, refusal
from sklearn.preprocessing import MultiLabelBinarizer

SETS = [["cat"], ["cat", "dog"], [], ["dog"]]


def saved(folder, form, **columns):
    rows = len(next(iter(columns.values())))
    table = pd.DataFrame({"x": np.arange(rows) % 3, "y": 0.5} | columns)
    getattr(table, f"to_{form}")(folder / f"t.{form}", index=False)
    return {"format": form, "path": f"t.{form}", "target": "y"}


@pytest.mark.parametrize("kind", [tuple, set, lambda labels: labels or [np.nan]])
def test_pythons_collections_are_sets_of_labels(tmp_path, kind):
    source = saved(tmp_path, "csv", y=[kind(labels) for labels in SETS])
    targets = load(tmp_path, source | {"label_separator": ","})["target"]
    assert np.array_equal(targets, MultiLabelBinarizer().fit_transform(SETS))


@pytest.mark.parametrize(
    ("form", "cells", "keys", "cause"),
    [
        ("parquet", [[True, False], [False, True]], {}, "flags"),
        ("parquet", [[0, 1], [1, 0]], {"label_separator": ","}, "the same set"),
        ("csv", [[{"name": "cat"}], [{"name": "dog"}]], {}, "nested"),
        ("parquet", [[0.5], [1.5]], {}, "[0.5]"),
    ],
)
def test_lists_that_are_no_labels_are_refused(tmp_path, form, cells, keys, cause):
    assert cause in refusal(tmp_path, saved(tmp_path, form, y=cells * 4) | keys)


def test_the_words_of_free_text_are_no_labels(tmp_path):
    notes = [f"patient{i} has a cough and lives at Elm street".split() for i in range(30)]
    assert "'notes'" in refusal(tmp_path, saved(tmp_path, "parquet", notes=notes))


@pytest.mark.parametrize("names", [["cat", 'it\'s "no" dog', "a\\b\u200b, c"], [3, 5, 8]])
def test_numpys_scalars_and_pythons_escapes_are_read(tmp_path, names):
    sets = [names[:1], names, names[1:]] * 3
    source = saved(tmp_path, "csv", y=[list(np.array(labels)) for labels in sets])
    loaded = load(tmp_path, source | {"label_separator": ","})
    judge = MultiLabelBinarizer().fit(sets)
    assert loaded["preparation"]["classes"] == [str(name) for name in judge.classes_]
    assert np.array_equal(loaded["target"], judge.transform(sets))


def test_a_sequence_of_tags_is_no_set(tmp_path):
    source = saved(tmp_path, "parquet", y=[["O", "PER", "O"], ["LOC", "O", "O"], ["O"]] * 4)
    assert "tagged" in refusal(tmp_path, source)
    assert load(tmp_path, source | {"label_separator": ","})["target"][0].tolist() == [0, 1, 1]
