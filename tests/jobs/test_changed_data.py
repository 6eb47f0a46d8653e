"""A run goes on only with the data that it began with."""

import os
import shutil
import signal

import numpy as np
import pytest
from data_files import encoded, write
from PIL import Image


def write_image(path, level):
    write(path, encoded(Image.fromarray(np.full((4, 4), level, "u1"))))


@pytest.fixture
def photos(job):
    paths = [job.folder / f"photos/c{i % 2}/day1/{i:03}.png" for i in range(200)]
    for path in paths:
        write_image(path, 9)
    job.config["data"] = {"train": {"format": "image_folder", "path": "photos"}}
    job.train("train.steps=2")
    return paths


def test_one_image_that_is_replaced_is_named_on_resuming(job, photos):
    write_image(photos[77], 200)
    before = job.run().tensors()
    assert "077.png" in job.train("train.steps=4", status=2).log
    np.testing.assert_equal(job.run().tensors(), before)
    write_image(photos[77], 9)
    assert job.train("train.steps=4").summary()["steps"] == 4


def test_images_that_are_added_deep_in_a_class_are_noticed(job, photos):
    write_image(photos[0].with_name("new.png"), 200)
    assert "data.train" in job.train("train.steps=4", status=2).log


def test_a_copy_with_new_times_resumes(job, photos):
    shutil.copytree(photos[0].parents[2], job.folder / "copy", copy_function=shutil.copyfile)
    assert job.train("train.steps=4", "data.train.path=copy").summary()["steps"] == 4


def test_a_row_that_is_edited_between_the_fingerprints_probes_is_noticed(job):
    job.set_data("train", np.zeros((70_000, 256), "f"), np.arange(70_000) % 2)
    job.train("train.steps=2")
    rows = np.load(job.folder / "train_x.npy", mmap_mode="r+")
    rows[170] = 1000
    rows.flush()
    assert "train_x.npy" in job.train("train.steps=4", status=2).log


def disturbed(job, disturb):
    """What a long job says when its data is changed after its first checkpoint."""
    job.config |= {"train": {"steps": 10**8}, "checkpoint": {"every": 200}, "log": {"every": 10**8}}
    process = job.start(job.command("train"))
    process.wait_until(job.run().checkpoints)
    process.send(signal.SIGSTOP)
    disturb()
    process.send(signal.SIGCONT)
    return process.finish(2).stderr


@pytest.mark.parametrize("split", ["train", "eval"])
def test_a_table_that_is_rewritten_under_a_job_is_named(job, split):
    def write_table(name, sign):
        rows = "".join(f"{sign}0.{i:03},{i % 2}\n" for i in range(500))
        with (job.folder / f"{name}.csv").open("r+" if sign == "-" else "w") as file:
            file.write("x,y\n" + rows)

    for name in "train", "eval":
        write_table(name, "+")
        job.config["data"][name] = {"format": "csv", "path": f"{name}.csv", "target": "y"}
    assert f"{split}.csv has other content" in disturbed(job, lambda: write_table(split, "-"))


def test_an_array_that_has_changed_is_named_on_resuming(job):
    job.train()
    np.save(job.folder / "train_x.npy", np.load(job.folder / "train_x.npy") + 1)
    assert "train_x.npy" in job.train("train.epochs=9", status=2).log


def test_an_array_that_is_emptied_under_a_job_is_named(job):
    assert "train_x.npy" in disturbed(job, lambda: os.truncate(job.folder / "train_x.npy", 0))


def test_a_finished_run_names_an_image_that_was_edited(job):
    for i in range(200):
        write(job.folder / f"photos/{i % 2}/{i:03}.png", encoded(np.full((2, 2), i, np.uint8)))
    job.config["data"] = {"train": {"format": "image_folder", "path": "photos"}}
    job.train()
    write(job.folder / "photos/0/002.png", encoded(np.full((2, 2), 99, np.uint8)))
    assert "002.png" in job.train(status=2).log


def test_a_finished_run_notices_one_edited_evaluation_image(job, photos):
    shutil.copytree(job.folder / "photos", job.folder / "held")
    job.config["data"]["eval"] = {"format": "image_folder", "path": "held"}
    job.train("train.steps=4")
    edited = job.folder / "held/c1/day1/077.png"
    edited.touch()
    assert "another evaluation" not in job.train("train.steps=4").log
    write_image(edited, 200)
    assert "another evaluation" in job.train("train.steps=4").log
    assert "starts afresh" in job.train("train.steps=6").log
    assert "another evaluation" not in job.train("train.steps=6").log
