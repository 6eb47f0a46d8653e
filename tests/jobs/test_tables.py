"""CSV, LibSVM and NumPy files, as programs and people save them."""

import csv
import io
import struct
import zipfile

import numpy as np
import pytest
from data_files import load, refusal, write

TABLE = {"format": "csv", "path": "t.csv", "target": "kind"}
ROWS = [
    ["size", "colour", "weight", "kind"],
    ["1.5", "red", "-20", "pear"],
    ["2.25", "green, pale", "3e2", "apple"],
    ["1234.5", "red", "0", "pear"],
]
FEATURES = [[1.5, 0, 1, -20], [2.25, 1, 0, 300], [1234.5, 0, 1, 0]]


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def with_commas(rows=ROWS):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


SAVED = {
    "clean": saved(),
    "mark and CRLF": "\ufeff" + saved(lineterminator="\r\n"),
    "CR, and none at the end": saved(lineterminator="\r")[:-1],
    "tabs": saved(delimiter="\t"),
    "all in quotes": saved(quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": saved(with_commas(), delimiter=";"),
    "decimal commas in quotes": saved(with_commas()),
    "Excel's hint": "sep=;\n" + saved(delimiter=";"),
    "title": "Fruit, by kind\n\n" + saved(),
    "padded title": saved([["Fruit", "", "", ""], ["sorted by", "kind", "", ""], *ROWS]),
    "blank rows": saved([ROWS[0], [], ROWS[1], [""] * 4, [" "], *ROWS[2:], [], [""] * 4]),
    "margins": saved([["", *row, "", ""] for row in ROWS]),
    "pandas' index": saved([[i - 1 if i else "", *row] for i, row in enumerate(ROWS)]),
    "capitals and blanks": saved([[f" {name.upper()} " for name in ROWS[0]], *ROWS[1:]]),
    "words typed otherwise": saved([*ROWS[:3], ["1234.5", "\uff32ed.", "0", "pear"]]),
    "two files joined": saved(ROWS[:2] + ROWS[:1] + ROWS[2:]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, form):
    write(tmp_path / "t.csv", SAVED[form])
    write(tmp_path / "clean.csv", SAVED["clean"])
    clean = TABLE | {"path": "clean.csv"}
    for loaded in (load(tmp_path, TABLE), load(tmp_path, clean, "eval", eval=TABLE)):
        assert loaded["input"].tolist() == FEATURES
        assert loaded["target"].tolist() == [1, 0, 1]
        assert loaded["preparation"]["classes"] == ["apple", "pear"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "t.csv has no rows"),
        ("a,kind\n", "no rows that can be used"),
        ("a,sort\n1,x\n", "has no column 'kind', but 'a', 'sort'"),
        ("a,a,kind\n1,2,x\n", "2 columns named 'a'"),
        ("a,kind\n1,x\n\n2,y,z\n", "t.csv:4: the row has 3 cells, and the header 2"),
        ("a,b,kind\n1,2,x\n2,y\n", "t.csv:3: the row has 2 cells"),
        ('a,kind\n1,"x\ny"\n2,"y\n3,x\n', "t.csv:4: a quote is never closed"),
        ("a,kind\n1,x\nNA,y\n", "t.csv:3: column 'a' has no value; set 'missing'"),
        ("a,kind\n1,\n2,NA\n", "rows left out for lack of a target: 2, such as"),
        ("a,kind\n1,x\n1e99,y\n", "t.csv:3: column 'a' has '1e99', which is not a number"),
        ("a,kind\n12%,x\n13%,y\n", "t.csv:2: column 'a' has '12%', which is not a number"),
        ("a;kind\n1,234;x\n7;y\n", "'1,234' may be a fraction or thousands"),
        ("a;kind\n1.234;x\n7;y\n", "'1.234' may be a fraction or thousands"),
        ("a;kind\n0,5;x\n0,7;x\n1.23;y\n", "t.csv:4: column 'a' has '1.23'"),
        ("a,kind\n1,x\n2,None\n", "t.csv:3: the target 'kind' is 'None'; list the column"),
        ("a,kind\n1,EU\n2,NA\n3,AS\n", "t.csv:3: the target 'kind' is 'NA'; list the column"),
        ("a,kind\n1,0 1 0\n2,1 1 0\n", "'0 1 0' is several numbers"),
        ("a,kind\n1,Cat\n2,cat\n", "has both 'Cat' and 'cat'"),
        ("a,kind\nbig,1\nsmall,0\nTotal,1\n", "t.csv:4: this looks like a row of totals"),
        ("a,kind\n1,x\n2,x\n", "every row has the label 'x'"),
        ("a,kind\n1,x\n2,é\n".encode("cp1252"), "t.csv:3: this is not UTF-8"),
        (b"PK\3\4" + bytes(20), "if it is a spreadsheet, save it as CSV"),
    ],
)
def test_a_table_that_is_bad_or_ambiguous_names_the_cause(tmp_path, content, cause):
    write(tmp_path / "t.csv", content)
    assert cause in refusal(tmp_path, TABLE)


def test_columns_are_chosen_by_name_or_number(tmp_path):
    write(tmp_path / "t.csv", "id,zip,a,kind\n7,10,0.5,1.0\n8,9,2,0.0\n")
    chosen = load(tmp_path, TABLE | {"drop": "id", "categorical": ["zip"]})
    assert chosen["input"].tolist() == [[1, 0, 0.5], [0, 1, 2]]
    assert (chosen["target"].dtype, chosen["target"].tolist()) == (np.int64, [1, 0])
    several = load(tmp_path, TABLE | {"features": ["kind", "id"], "target": ["a", "zip"]})
    assert several["input"].tolist() == [[1, 7], [0, 8]]
    assert several["target"].tolist() == [[0.5, 10], [2, 9]]
    write(tmp_path / "t.csv", '1\t5" nail\n3\t"tack\n')
    bare = load(tmp_path, TABLE | {"header": False, "target": 2, "quotes": False})
    assert bare["preparation"]["classes"] == ['"tack', '5" nail']
    assert bare["input"].tolist() == [[1], [3]]


def test_missing_numbers_are_filled_dropped_or_skipped(tmp_path):
    write(tmp_path / "t.csv", "a,kind\n1,x\n,y\n#N/A,x\n4,y\n")
    for missing, expected in (("mean", [1, 2.5, 2.5, 4]), (-1, [1, -1, -1, 4]), ("drop", [1, 4])):
        assert load(tmp_path, TABLE | {"missing": missing})["input"].ravel().tolist() == expected
    assert load(tmp_path, TABLE, on_error="skip")["weights"].tolist() == [1, 0, 0, 1]


def test_a_label_that_says_it_is_missing_is_no_class_unless_declared(tmp_path):
    write(tmp_path / "t.csv", "a,kind\n1,x\n2,None\n3,y\n")
    assert load(tmp_path, TABLE | {"missing": "drop"})["input"].ravel().tolist() == [1, 3]
    declared = load(tmp_path, TABLE | {"categorical": "kind"})
    assert declared["preparation"]["classes"] == ["None", "x", "y"]


def test_a_dropped_column_says_nothing_about_decimals(tmp_path):
    write(tmp_path / "t.csv", "day;a;kind\n3.3;600.500;x\n4.3;7;y\n")
    assert "may be a fraction or thousands" in refusal(tmp_path, TABLE | {"drop": "day"})


def test_all_is_fitted_to_the_training_rows_alone(tmp_path):
    numbers = np.random.default_rng(0).normal(1e4, 50, size=(40, 2)).round(1)
    rows = [[i, a if i % 4 else "", f"n{i}", b] for i, (a, b) in enumerate(numbers)]
    write(tmp_path / "t.csv", saved([["row", "a", "name", "kind"], *rows]))
    source = TABLE | {"categorical": "name", "missing": "mean"}
    kept, held = (
        load(tmp_path, source, side, eval_fraction=0.25)["input"][:, 0].astype(int)
        for side in ("train", "eval")
    )
    assert sorted([*kept, *held]) == list(range(40))

    a, b = numbers.T.copy()
    a[::4] = a[kept[kept % 4 > 0]].mean()
    keys = {"eval_fraction": 0.25, "transforms": ["standardize"]}
    for side, own in (("train", kept), ("eval", held)):
        loaded = load(tmp_path, source | {"standardize_target": True}, side, **keys)
        for ours, raw in ((loaded["input"][:, 1], a), (loaded["target"], b)):
            expected = (raw[own] - raw[kept].mean()) / raw[kept].std()
            np.testing.assert_allclose(ours, expected, atol=1e-4)
        assert loaded["input"].shape[1] == 2 + len(kept)
        assert set(loaded["input"][:, 2:].sum(1)) == {side == "train"}


def test_libsvm_dense_and_sparse(tmp_path):
    write(tmp_path / "a.svm", "# made up\r\n+1 qid:3 1:0.5 4:-2 # note\r\n\r\n-1\r\n-1 2:1e1\t3:7")
    source = {"format": "libsvm", "path": "a.svm"}
    dense = load(tmp_path, source)
    assert dense["input"].tolist() == [[0.5, 0, 0, -2], [0, 0, 0, 0], [0, 10, 7, 0]]
    assert dense["target"].tolist() == [1, 0, 0]
    sparse = load(tmp_path, source | {"sparse": True})
    assert sparse["indices"][:, :3].tolist() == [[0, 3, 0], [0, 0, 0], [1, 2, 0]]
    assert sparse["values"][:, :3].tolist() == [[0.5, -2, 0], [0, 0, 0], [10, 7, 0]]

    write(tmp_path / "b.svm", "1 2:3 9:1\n")
    other = load(tmp_path, source, "eval", eval=source | {"path": "b.svm"})
    assert other["input"].tolist() == [[0, 3, 0, 0]]
    write(tmp_path / "a.svm", "0.5 0:1 1:2\n")
    assert load(tmp_path, source)["input"].tolist() == [[1, 2]]
    write(tmp_path / "a.svm", "1 1:2\n0 3=4\n")
    assert "a.svm:2: expected INDEX:VALUE, as in 3:0.5, not '3=4'" in refusal(tmp_path, source)
    write(tmp_path / "a.svm", "1 100000000:2\n")
    assert "set 'sparse: true'" in refusal(tmp_path, source)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_in_every_type_and_order(tmp_path, save):
    values = np.arange(24).reshape(2, 3, 4)
    types = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<i8", "<f2", ">f4", "<f8"]
    arrays = {f"a{i}": values.astype(kind, order="CF"[i % 2]) for i, kind in enumerate(types)}
    save(tmp_path / "a.npz", y=[3, 4], **arrays)
    source = {"format": "npz", "path": "a.npz", "inputs": list(arrays), "targets": "y"}
    loaded = load(tmp_path, source)
    for name, array in arrays.items():
        assert loaded[name].dtype == array.dtype.newbyteorder("<")
        np.testing.assert_array_equal(loaded[name], array)
    assert loaded["target"].tolist() == [3, 4]
    assert "it has no array 'x', but y, a0" in refusal(tmp_path, source | {"inputs": "x"})


def test_an_archive_that_claims_to_expand_without_bound_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            member.write(bytes(1 << 20))
        archive.filelist[0].file_size = 1 << 40
    content = (tmp_path / "a.npz").read_bytes()
    # The member's header must defer to its 64-bit sizes, which not every Python makes it do.
    content = content[:18] + b"\xff" * 8 + content[26:]
    write(
        tmp_path / "a.npz", content.replace(struct.pack("<Q", 1 << 20), struct.pack("<Q", 1 << 40))
    )
    source = {"format": "npz", "path": "a.npz", "inputs": "x"}
    assert "may unpack to at most 4 GiB" in refusal(tmp_path, source)


@pytest.mark.parametrize(
    ("trained", "cell", "value"),
    [("0,5", "1,234", 1.234), ("1,000.5", "1,234", 1234), ("1.000,5", "1.234", 1234)],
)
def test_a_doubtful_mark_means_what_it_did_in_training(tmp_path, trained, cell, value):
    write(tmp_path / "t.csv", f"a;kind\n{trained};x\n7;y\n")
    write(tmp_path / "e.csv", f"a;kind\n{cell};x\n")
    held = {"format": "csv", "path": "e.csv"}
    assert load(tmp_path, TABLE, "eval", eval=held)["input"].item() == pytest.approx(value)
    write(tmp_path / "t.csv", "a;kind\n3;x\n7;y\n")
    assert "may be a fraction or thousands" in refusal(tmp_path, TABLE, "eval", eval=held)


def test_predict_reads_a_doubtful_comma_as_training_did(job):
    write(job.folder / "t.csv", "a;kind\n" + "0,5;x\n7,25;y\n" * 8)
    job.config["data"] = {"train": TABLE}
    job.config["model"]["outputs"] = 2
    job.train()
    write(job.folder / "comma.csv", "a;kind\n1,234;x\n")
    write(job.folder / "point.csv", "a,kind\n1.234,x\n")
    comma, point = (
        job.tutti("predict", "run", f"{name}.csv").stdout.replace(name, "")
        for name in ("comma", "point")
    )
    assert comma == point


def test_libsvms_signs_are_no_quantity(job):
    (job.folder / "t.svm").write_text("-1 1:1\n+1 2:1\n" * 8)
    job.config["data"] = {"train": {"format": "libsvm", "path": "t.svm"}}
    assert "2 classes, such as '-1'" in job.train("loss=mse", "model.outputs=1", status=2).log
