"""Texts are batched by length only where that leaves each batch a fair sample of the classes."""

import numpy as np
import pytest
from data_files import write


@pytest.mark.parametrize("tells", [False, True])
def test_batches_are_of_one_length_unless_that_tells_the_class(job, tells):
    random = np.random.default_rng(0)
    are_long = random.random(400) < 0.5
    labels = are_long if tells else random.random(400) < 0.5
    lines = [
        f"{y}\t{'ab' * (20 if long else 4)}\n" for y, long in zip(labels, are_long, strict=True)
    ]
    write(job.folder / "t.txt", "".join(lines))
    job.config["data"] = {"train": {"format": "lines", "path": "t.txt"}}
    job.config["model"] = {"name": "text_cnn", "outputs": 2}
    losses = {
        choice: job.train(f"data.group_by_length={choice}", "train.steps=3", output=choice).metrics(
            "loss"
        )
        for choice in ("auto", "true", "false")
    }
    assert (
        losses["auto"]
        == losses["false" if tells else "true"]
        != losses["true" if tells else "false"]
    )
