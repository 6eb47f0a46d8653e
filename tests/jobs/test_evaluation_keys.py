"""`data.eval` is read as `data.train` is, though it gives only its format and its files."""

import json

import numpy as np
import pytest
from data_files import encoded, load, refusal, tar, write

QUOTED = 't\ty\n"Good, he said\t0\nplain\t1\nand so on"\t0\n'
SHARD = tar(
    (f"{i}.{end}", content)
    for i in range(4)
    for end, content in [
        ("png", encoded(np.full((2, 2), i, np.uint8))),
        ("cls", b"%d" % (i // 2)),
        ("json", b'{"odd": %d}' % (i % 2)),
    ]
)
TAGGED = json.dumps({"tokens": ["a", "b"], "pos_tags": [1, 0], "ner_tags": [0, 1]})


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("t.tsv", QUOTED, {"format": "csv", "text": "t", "target": "y", "quotes": False}),
        (
            "t.tsv",
            "x\ty\n4.512\t0\n1.250\t1\n",
            {"format": "csv", "target": "y", "decimal": "comma"},
        ),
        ("t.tar", SHARD, {"format": "webdataset", "target": "json", "label_field": "odd"}),
        ("t.txt", "a\tb\nb\ta\n", {"format": "lines", "label": "last"}),
        ("t.jsonl", TAGGED, {"format": "tagged", "labels": "pos_tags"}),
        (
            "t.bin",
            np.arange(9, dtype="u4").tobytes(),
            {"format": "tokens", "dtype": "uint32", "sequence_length": 4},
        ),
    ],
    ids=["quotes", "decimal", "webdataset", "lines", "tagged", "tokens"],
)
def test_the_training_file_gives_the_same_samples(tmp_path, name, content, keys):
    write(tmp_path / name, content)
    source = keys | {"path": name}
    trained = load(tmp_path, source)
    evaluated = load(tmp_path, source, "eval", eval={"format": keys["format"], "path": name})
    for field in trained.keys() - {"preparation", "remarks"}:
        assert np.array_equal(evaluated[field], trained[field])


def test_its_own_keys_come_first(tmp_path):
    write(tmp_path / "t.tsv", "x\ty\n4.512\t0\n1.250\t1\n")
    source = {"format": "csv", "path": "t.tsv", "target": "y", "decimal": "comma"}
    inputs = load(tmp_path, source, "eval", eval=source | {"decimal": "point"})["input"]
    assert inputs.ravel() == pytest.approx([4.512, 1.25])


def test_a_fraction_among_whole_targets_is_refused_before_training(job):
    write(job.folder / "t.csv", "x,y\n" + "1,3\n2,4\n" * 8)
    write(job.folder / "e.csv", "x,y\n1,3.5\n")
    sets = {"train": {"format": "csv", "path": "t.csv", "target": "y"}}
    sets["eval"] = {"format": "csv", "path": "e.csv"}
    job.config |= {"data": sets, "loss": "mse", "model": {"name": "mlp", "outputs": 1}}
    assert "set data.train.standardize_target" in job.train(status=2).log
    assert not (job.folder / "run").exists()
    job.train("data.train.standardize_target=true", output="standard")
    run = job.train("data.eval=null")
    error = json.loads(job.tutti("eval", "run", "data.eval={format: csv, path: e.csv}").stdout)
    assert error["loss"] == pytest.approx((run.predict(np.float32([[1]])).item() - 3.5) ** 2, 1e-5)


def test_a_tables_text_in_another_encoding_is_not_taken_for_bytes(tmp_path):
    write(tmp_path / "t.csv", "t,y\nKöln,0\nZürich,1\n".encode("cp1252"))
    source = {"format": "csv", "path": "t.csv", "text": "t", "target": "y"}
    assert "not UTF-8" in refusal(tmp_path, source)
    tokens = load(tmp_path, source | {"encoding": "windows-1252"})["input"][1]
    assert bytes(tokens[tokens > 0].tolist()).decode() == "Zürich"


def test_a_class_of_booleans_is_weighted_by_its_yaml_spelling(job):
    (job.folder / "t.csv").write_text("x,y\n" + "0.5,True\n0.7,False\n" * 8)
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "target": "y"}
    job.config["model"]["outputs"] = 2
    by_name = job.train("loss.class_weights={true: 7}")
    by_name.assert_same_weights(job.train("loss.class_weights=[1, 7]", output="by_place"))
