"""`model.weights` and `model.freeze`."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

SHAPES = {"1.weight": (16, 8), "1.bias": (16,), "3.weight": (3, 16), "3.bias": (3,)}


def start_from(job, shapes=SHAPES, dtype=np.float32):
    """Gives the job a file of random weights, and returns them."""
    random = np.random.default_rng(0)
    tensors = {
        name: (random.normal(size=shape) / 4).astype(dtype) for name, shape in shapes.items()
    }
    save_file(tensors, job.folder / "start.safetensors")
    job.config["model"]["weights"] = "start.safetensors"
    return tensors


@pytest.mark.parametrize(
    "setting", ["seed=0", "sync.mode=diloco", "sync.shard_optimizer=true", "train.ema=0.9"]
)
def test_all_ranks_start_from_the_file_even_in_sixteen_bits(job, setting):
    tensors = start_from(job, dtype=np.float16)
    run = job.train("optimizer.lr=0", setting, ranks=2)
    for name, tensor in tensors.items():
        np.testing.assert_allclose(run.tensors()[name], tensor.astype(np.float32), atol=1e-6)
    assert "4 of the model's 4 tensors" in run.log


def test_what_either_side_has_alone_is_refused_unless_it_is_skipped(job):
    start_from(job, {"1.weight": (16, 8), "1.bias": (16,), "old.1.w": (2,), "old.20.w": (2,)})
    log = job.train(status=2).log
    assert "the model lacks old.*.w (2)" in log
    assert "the file lacks 3.bias, 3.weight" in log
    assert "the model lacks" in job.train("model.skip_weights=3", status=2).log
    assert "'new' matches no tensor" in job.train("model.skip_weights=[3, old, new]", status=2).log
    job.train("model.skip_weights=[3, old]")


def test_counters_masks_and_tied_copies_in_the_file_need_no_key(job):
    tensors = start_from(job)
    extra = {
        "1.num_batches_tracked": np.array(7),
        "attn.bias": np.tri(4, dtype=np.float32),
        "lm_head.weight": tensors["3.weight"].copy(),
    }
    save_file(tensors | extra, job.folder / "start.safetensors")
    assert "4 of the model's 4 tensors" in job.train().log


@pytest.mark.parametrize("given", ["model.safetensors.index.json", "."])
def test_shards_are_read_through_their_index(job, given):
    tensors = start_from(job)
    places = {name: f"model-{name[0]}.safetensors" for name in tensors}
    for file in set(places.values()):
        save_file(
            {name: tensors[name] for name in places if places[name] == file}, job.folder / file
        )
    (job.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    loaded = job.train(f"model.weights={given}", "optimizer.lr=0").tensors()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(loaded[name], tensor)


def test_each_wrong_shape_is_listed_and_can_be_skipped(job):
    tensors = start_from(job, SHAPES | {"3.weight": (1000, 16), "3.bias": (1000,)})
    for log in (job.train(ranks=2, status=2).log, job.start(job.command("check")).finish(2).stderr):
        assert (
            log.count("3.weight: float32[1000, 16] in the file, float32[3, 16] in the model") == 1
        )
        assert "3.bias: float32[1000] in the file, float32[3] in the model" in log
        assert "model.skip_weights" in log
    run = job.train("model.skip_weights=3", "model.freeze=1")
    assert "skipped: 3.bias, 3.weight" in run.log
    np.testing.assert_array_equal(run.tensors()["1.weight"], tensors["1.weight"])


def test_a_file_that_is_missing_damaged_or_of_another_model_is_refused(job):
    start_from(job, {"encoder.weight": (2,)})
    assert "its first is 'encoder.weight', and the model's is '1.weight'" in job.train(status=2).log
    (job.folder / "start.safetensors").write_bytes(b"PK\3\4 as in a file of torch.save")
    assert "not a valid safetensors file" in job.train(status=2).log
    (job.folder / "start.safetensors").unlink()
    assert "No such file" in job.train(status=2).log


def test_a_file_may_lack_the_outermost_module(job):
    tokens = np.arange(64).reshape(16, 4) % 5
    job.set_data("train", tokens, tokens)
    job.config["model"] = {"name": "gpt2", "width": 4, "heads": 1, "depth": 1, "freeze": "*.wte"}
    job.config["model"]["skip_weights"] = ["*.h", "*.wpe", "*.ln_f"]
    tensors = start_from(job, {"wte.weight": (256, 4)})
    np.testing.assert_array_equal(
        job.train().tensors()["transformer.wte.weight"], tensors["wte.weight"]
    )


def test_a_run_needs_the_file_only_to_start(job):
    job.set_data("eval", *job.samples(16, seed=1))
    start_from(job)
    whole = job.train("train.epochs=3", output="whole")
    job.train()
    (job.folder / "start.safetensors").unlink()
    job.train("train.epochs=3").assert_same_weights(whole)
    job.tutti("eval", "run")
    job.tutti("export", "run", "-o", "again.onnx")


def test_a_run_does_not_pass_for_one_from_other_weights(job):
    job.train(output="scratch")
    tensors = start_from(job)
    assert "model.weights" in job.train(output="scratch", status=2).log
    job.train()
    assert "model.weights" in job.train("model.weights=null", status=2).log
    save_file({name: -tensor for name, tensor in tensors.items()}, job.folder / "other.safetensors")
    (job.folder / "start.safetensors").rename(job.folder / "moved.safetensors")
    job.train("train.epochs=3")
    log = job.train("train.epochs=4", "model.weights=other.safetensors", status=2).log
    assert "the content of model.weights" in log
    assert "typo" in job.train("train.epochs=4", "model.weights=typo.safetensors", status=2).log
    job.train("train.epochs=4", "model.weights=moved.safetensors")


def test_only_the_live_batch_norms_statistics_change(job):
    job.config["model"] |= {"hidden": [16, 16], "batch_norm": True, "freeze": ["1", "2.*"]}
    job.config["optimizer"]["weight_decay"] = 0.1
    first = job.train("optimizer.lr=0", output="first").tensors()
    last = job.train(ranks=2).tensors()
    assert not last["2.running_mean"].any()
    assert last["5.running_mean"].all()
    for name in last:
        assert np.array_equal(first[name], last[name]) == name.startswith(("1.", "2.")), name


def test_a_pattern_that_matches_nothing_or_everything_is_refused(job):
    assert "'layer1' matches no parameter" in job.train("model.freeze=layer1", status=2).log
    assert "no parameter to train" in job.train("model.freeze='*'", status=2).log


@pytest.mark.parametrize("file", ["w.safetensors", "first/checkpoints/step-000001"])
def test_weights_keep_the_keys_that_their_shapes_do_not_show(job, file):
    job.train("model.activation=tanh", "train.steps=1", output="first")
    job.tutti("export", "first", "-o", "w.safetensors")
    assert "model.activation 'tanh'" in job.train(f"model.weights={file}", status=2).log
    job.train(f"model.weights={file}", "model.activation=tanh")


def test_a_tables_embeddings_can_be_frozen(job):
    (job.folder / "t.csv").write_text("x,shop,y\n" + "1,north,0\n2,south,1\n3,east,2\n" * 8)
    job.config["data"] = {
        "train": {"format": "csv", "path": "t.csv", "target": "y", "max_one_hot": 2}
    }
    start = job.train("optimizer.lr=0", output="start").weights()
    end = job.train("model.freeze=category_embeddings").weights()
    assert {name for name in end if (end[name] == start[name]).all()} == {
        "category_embeddings.weight"
    }
