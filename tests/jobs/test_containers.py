"""Every member of a pattern, a folder or an archive is read, or counted, or named in an error."""

import io
import json
import struct
import tarfile

import numpy as np
import pytest
from data_files import (
    RECORD_MAGIC,
    encoded,
    levels,
    load,
    record,
    refusal,
    tar,
    write,
    write_records,
)

SHARD = {"format": "webdataset", "path": "a.tar"}
TOKENS = {"format": "tokens", "path": "a.bin", "sequence_length": 16}


def flat(level):
    return encoded(np.full((2, 2), level, np.uint8))


def members(labels, extension="cls"):
    """An image and a label under each name. An image's level is its number."""
    return [
        member
        for i, (name, label) in enumerate(labels.items())
        for member in ((f"{name}.png", flat(i)), (f"{name}.{extension}", str(label).encode()))
    ]


def numbers_in(folder, pattern):
    return load(folder, {"format": "csv", "path": pattern})["input"].ravel().tolist()


def test_two_stars_match_any_depth_and_no_file_counts_twice(tmp_path):
    folder = tmp_path / "set [1]"
    for i, name in enumerate(["d/a.csv", "d/x/b.csv", "d/x/y/c.csv", "d/.git/e.csv"]):
        write(folder / name, f"a\n{i}\n")
    assert numbers_in(folder, "d/**/*.csv") == numbers_in(folder, "d/**") == [0, 1, 2]
    assert numbers_in(folder, "d/{*,a}.csv") == [0]
    assert numbers_in(folder, "d/*/*.{csv,tsv}") == [1]


def test_a_name_in_braces_must_match(tmp_path):
    write(tmp_path / "art/a.csv", "a\n1\n")
    assert "law/*.csv; check" in refusal(tmp_path, {"format": "csv", "path": "{art,law}/*.csv"})


@pytest.mark.parametrize(
    ("start", "cause"), [("", "no file matches"), ("*", "at most 10000 names")]
)
def test_braces_that_stand_for_too_much_are_refused(tmp_path, start, cause):
    assert cause in refusal(tmp_path, {"format": "csv", "path": start + "{a,b}" * 40})


def test_a_samples_name_may_have_dots_and_any_letters(tmp_path):
    labels = {"plain": 0, "photo_12.30.05": 1, "photo_12.31.00": 0, "plain.v2": 1, "été": 0}
    write(tmp_path / "a.tar", tar([*members(labels), ("plain.depth.png", flat(9)), ("b.npy", b"")]))
    loaded = load(tmp_path, SHARD)
    assert levels(loaded)[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
    assert loaded["target"].tolist() == list(labels.values())
    assert "further images and labels of samples passed over: 1" in loaded["remarks"]
    assert "files passed over as part of no sample: 1" in loaded["remarks"]


def test_a_shard_that_is_cut_between_samples_is_refused_and_joined_ones_are_read(tmp_path):
    shard = tar(members({"a": 0, "b": 1}))
    write(tmp_path / "a.tar", shard[:2048])
    assert "a.tar: it has no end marker" in refusal(tmp_path, SHARD)
    write(tmp_path / "a.tar", shard + tar(members({"c": 2})))
    assert load(tmp_path, SHARD)["target"].tolist() == [0, 1, 2]


def test_hard_links_in_a_shard_are_samples_and_symbolic_ones_are_refused(tmp_path):
    def pack():
        with tarfile.open(tmp_path / "a.tar", "w") as archive:
            archive.add(tmp_path / "d", "d")

    for name, content in members({"d/a": 1}):
        (tmp_path / name.replace("/a", "/b")).hardlink_to(write(tmp_path / name, content))
    pack()
    assert load(tmp_path, SHARD)["target"].tolist() == [1, 1]
    (tmp_path / "d/c.png").symlink_to("/elsewhere.png")
    pack()
    assert "d/c.png is only a link" in refusal(tmp_path, SHARD)


def test_a_shards_label_may_be_a_field_of_json(tmp_path):
    records = {i: json.dumps({"width": i, "label": i % 2, "kind": "ab"[i // 2]}) for i in range(4)}
    write(tmp_path / "a.tar", tar(members(records, "json")))
    source = SHARD | {"target": "json"}
    assert load(tmp_path, source)["target"].tolist() == [0, 1, 0, 1]
    assert load(tmp_path, source | {"label_field": "kind"})["preparation"]["classes"] == ["a", "b"]
    assert "has no field 'class'" in refusal(tmp_path, source | {"label_field": "class"})


def test_a_nan_in_a_shard_is_no_class(tmp_path):
    records = {i: json.dumps({"label": i % 2, "note": 'a " NaN', "age": np.nan}) for i in range(4)}
    write(tmp_path / "a.tar", tar(members(records, "json")))
    assert load(tmp_path, SHARD | {"target": "json"})["target"].tolist() == [0, 1, 0, 1]
    for gap, problem in ((np.nan, "with a label"), (None, "numbers but for 'None'")):
        write(tmp_path / "a.tar", tar(members({"a": "0", "b": "1", "c": str(gap)})))
        assert problem in refusal(tmp_path, SHARD)


def test_a_shards_numbers_keep_their_order(tmp_path):
    write(tmp_path / "a.tar", tar(members({f"s{k + 1}": k for k in range(-1, 12)})))
    loaded = load(tmp_path, SHARD)
    assert loaded["target"].tolist() == list(range(13))
    assert loaded["preparation"]["classes"] == [str(k) for k in range(-1, 12)]


@pytest.mark.parametrize(
    ("label", "cause"),
    [("0 1 0 1", "several numbers"), ("[3, 7]", "several values"), ("0.37", "quantities")],
)
def test_a_shards_label_that_is_no_class_is_refused(tmp_path, label, cause):
    write(tmp_path / "a.tar", tar(members({"a": label, "b": 1})))
    assert cause in refusal(tmp_path, SHARD)


def test_records_without_an_image_or_a_line_in_the_index_are_counted(tmp_path):
    span = RECORD_MAGIC + struct.pack("<IIfQQ2f", 32, 2, 0, 0, 0, 1, 4)
    write_records(tmp_path / "a.rec", [span, *(record(flat(i), i) for i in range(3)), span])
    source = {"format": "recordio", "path": "a.rec"}
    loaded = load(tmp_path, source)
    assert loaded["target"].tolist() == [0, 1, 2]
    assert "records left out for lack of an image: 2" in loaded["remarks"]
    write(tmp_path / "a.idx", "".join((tmp_path / "a.idx").read_text().splitlines(True)[:3]))
    assert "records left out because no .idx lists them: 2" in load(tmp_path, source)["remarks"]


def test_what_a_folder_has_besides_its_classes_is_counted(tmp_path):
    for name in ("cat/a.png", "dog/a.png", "stray.png"):
        write(tmp_path / "photos" / name, flat(0))
    write(tmp_path / "photos/cat/b.dcm", b"scan")
    write(tmp_path / "photos/cat/notes.txt", b"notes")
    remarks = load(tmp_path, {"format": "image_folder", "path": "photos"})["remarks"]
    assert "images left out for being in no class's folder: 1" in remarks
    assert "files passed over as not images: 1" in remarks


@pytest.mark.parametrize(
    "names", ["train val", "seg_train seg_test", "Train eval models", "train2017 val2017"]
)
def test_the_folders_of_a_split_are_no_classes(tmp_path, names):
    for name in names.split():
        write(tmp_path / "photos" / name / "cat/a.png", flat(0))
    assert "taken for classes" in refusal(tmp_path, {"format": "image_folder", "path": "photos"})


@pytest.mark.parametrize("names", ["valid not_valid", "bus car ship train"])
def test_classes_may_sound_like_splits(tmp_path, names):
    for name in names.split():
        write(tmp_path / "photos" / name / "a.png", flat(0))
    loaded = load(tmp_path, {"format": "image_folder", "path": "photos"})
    assert loaded["target"].tolist() == list(range(len(names.split())))


def test_a_classifier_is_refused_a_folder_that_is_one_level_too_high(job):
    for name in ("cat", "dog"):
        write(job.folder / "photos/pets" / name / "a.png", flat(0))
    job.config["data"] = {"train": {"format": "image_folder", "path": "photos"}}
    job.config["train"]["batch_size"] = 2
    assert "every sample has the class 'pets'" in job.train(status=2).log


def test_token_ids_that_are_written_as_text_are_refused(tmp_path):
    np.savetxt(tmp_path / "ids.txt", np.arange(1000, 1100), fmt="%d")
    source = {"format": "tokens", "path": "ids.txt", "sequence_length": 4}
    assert "written out as text" in refusal(tmp_path, source)


def test_init_does_not_choose_among_arrays(job):
    np.save(job.folder / "train_x_2.npy", np.zeros(3))
    assert "could be the inputs" in job.tutti("init", ".", status=2).stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_of_arrays_is_held_to_its_checksum(tmp_path, save):
    save(file := io.BytesIO(), x=np.random.default_rng(0).normal(size=(200, 4)))
    content = bytearray(file.getvalue())
    content[3000] ^= 1
    write(tmp_path / "a.npz", bytes(content))
    assert "damaged" in refusal(tmp_path, {"format": "npz", "path": "a.npz", "inputs": "x"})


@pytest.mark.parametrize(("magic", "kind"), [(20240520, "<u2"), (20240801, "<u4")])
def test_the_header_of_llm_c_says_what_its_tokens_are(tmp_path, magic, kind):
    tokens = np.random.default_rng(0).integers(np.iinfo(kind).max, size=33).astype(kind)
    content = struct.pack("<3i", magic, 1, len(tokens)).ljust(1024, b"\0") + tokens.tobytes()
    write(tmp_path / "a.bin", content)
    assert load(tmp_path, TOKENS)["input"].ravel().tolist() == tokens[:32].tolist()
    write(tmp_path / "a.bin", content[:-8])
    assert "a.bin is cut short" in refusal(tmp_path, TOKENS)


@pytest.mark.parametrize(
    ("kind", "vocabulary"), [("uint32", 50), ("uint32", 150_000), ("int64", 150_000)]
)
def test_tokens_that_are_wider_than_is_stated_are_refused(tmp_path, kind, vocabulary):
    tokens = np.random.default_rng(0).integers(vocabulary, size=33).astype(kind)
    write(tmp_path / "a.bin", tokens.tobytes())
    assert f"set 'dtype: {kind}'" in refusal(tmp_path, TOKENS)
    assert (
        load(tmp_path, TOKENS | {"dtype": kind})["target"].ravel().tolist() == tokens[1:].tolist()
    )


def test_evaluating_on_a_part_covers_the_classes(job):
    job.set_data("eval", job.samples(90)[0], np.arange(90) // 30)
    run = job.train("eval.max_samples=30")
    counts = json.loads((run.path / "confusion.json").read_text())["counts"]
    assert [sum(row) for row in counts] == [10, 10, 10]


def test_a_pattern_may_neither_lack_a_shard_nor_take_in_the_evaluation_set(job):
    for name in ("t-00-of-03", "t-02-of-03", "val"):
        (job.folder / f"{name}.csv").write_text("x,y\n" + "0.5,0\n1.5,1\n" * 10)
    job.config["data"] = {"train": {"format": "csv", "path": "*.csv", "target": "y"}}
    job.config["data"]["eval"] = {"format": "csv", "path": "val.csv"}
    assert "t-01-of-03 are missing" in job.train(status=2).log
    job.train("data.train.path=[t-00-of-03.csv, t-02-of-03.csv]", output="some")
    (job.folder / "t-01-of-03.csv").write_text("x,y\n0.5,0\n")
    assert "val.csv, which is to be evaluated on" in job.train(status=2).log
    job.train("data.train.path=t-*.csv")
    (job.folder / "held").mkdir()
    (job.folder / "t-02-of-03.csv").rename(job.folder / "held/t-02-of-03.csv")
    job.train("data.train.path=t-*.csv", "data.eval.path=held/*.csv", output="moved")
