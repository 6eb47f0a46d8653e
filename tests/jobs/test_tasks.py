"""Tasks that are more than one loss go through the same loop, checkpoints and synchronisation."""

import json
import struct
import zlib

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors


def use_text(job, text, length=4):
    (job.folder / "text.txt").write_bytes(text)
    job.config["data"] = {
        "train": {"format": "text", "path": "text.txt", "sequence_length": length}
    }
    job.config["model"] = {"name": "lstm", "width": 8, "depth": 2}
    job.config["optimizer"] = {"name": "adam", "lr": 0.01}
    job.config["task"] = {"name": "language_model", "carry_state": True, "sample_length": 0}
    job.config["train"] = {"steps": 12, "batch_size": 5}


def test_carried_state_makes_the_steps_of_an_epoch_one_long_sequence(job):
    text = np.random.default_rng(0).integers(256, size=5 * 3 * 4 + 3, dtype=np.uint8)
    use_text(job, text.tobytes())
    run = job.train("optimizer.lr=0", "train.steps=6", "train.accumulate=2", ranks=2)

    inputs, targets = (text[first : first + 60].astype(np.int64).reshape(5, 12) for first in (0, 1))
    logits = run.predict(inputs).astype(np.float64)
    own = np.take_along_axis(logits, targets[..., None], 2)[..., 0]
    losses = (np.log(np.exp(logits).sum(2)) - own).reshape(5, 3, 4).mean((0, 2))
    assert run.metrics("loss") == pytest.approx([*losses, *losses], rel=1e-6)


def test_carried_state_resumes_on_any_number_of_ranks(job):
    use_text(job, bytes(range(200)))
    whole = job.train(ranks=2)
    job.train("train.steps=5", ranks=2, output="same")
    job.train(ranks=2, output="same").assert_same_weights(whole)
    job.train("train.steps=5", ranks=3, output="other")
    job.train("train.accumulate=2", output="other").assert_same_weights(whole, 1e-5)


@pytest.mark.parametrize("model", ["{name: lstm, width: 32}", "{name: gpt2, width: 32, heads: 2}"])
def test_a_language_model_writes_what_it_has_learnt(job, model):
    use_text(job, b"lazy dog;" * 50, length=8)
    job.config["task"] = {"name": "language_model", "prompt": "lazy", "temperature": 0}
    overrides = ["model.depth=1", "task.sample_length=20", "train.steps=120", "eval.every=60"]
    run = job.train(f"model={model}", *overrides)
    samples = sorted((run.path / "samples").iterdir())
    assert [path.name for path in samples] == ["step-000060.txt", "step-000120.txt"]
    assert samples[1].read_text() == "lazy dog;lazy dog;lazy d"


def use_images(job, model):
    """Each image has a bright left half and a dark right one."""
    images = np.random.default_rng(0).uniform(0, 0.2, size=(40, 1, 8, 8)).astype(np.float32)
    images[..., :4] += 0.8
    np.save(job.folder / "images.npy", images)
    job.config["data"] = {"train": {"format": "npy", "inputs": "images.npy"}, "eval_fraction": 0.2}
    job.config["model"] = model
    job.config["optimizer"] = {"name": "adam", "lr": 0.005, "betas": [0.5, 0.999]}
    job.config["train"] = {"steps": 6, "batch_size": 16}
    job.config["eval"] = {"every": 1000}


def read_grey_png(path):
    data = path.read_bytes()
    assert data[:8] == b"\x89PNG\r\n\x1a\n"
    width, height, depth, colour = struct.unpack(">IIBB", data[16:26])
    assert (depth, colour) == (8, 0)
    stream = zlib.decompressobj().decompress(data[data.index(b"IDAT") + 4 :])
    pixels = np.zeros((height + 1, width + 1), int)
    for y, (kind, *row) in enumerate(np.frombuffer(stream, np.uint8).reshape(height, -1), 1):
        for x, value in enumerate(row, 1):
            near = left, up, corner = pixels[y, x - 1], pixels[y - 1, x], pixels[y - 1, x - 1]
            paeth = near[np.argmin(np.abs(left + up - corner - np.array(near)))]
            pixels[y, x] = (int(value) + [0, left, up, (left + up) // 2, paeth][kind]) % 256
    return pixels[1:, 1:] / 255


GAN = {"name": "dcgan", "latent": 4, "width": 8}
VAE = {"name": "vae", "latent": 2, "channels": [4], "hidden": [8]}


@pytest.mark.parametrize("model", [GAN, VAE], ids=["gan", "vae"])
def test_samples_come_to_look_like_the_data(job, model):
    use_images(job, model)
    run = job.train("train.steps=300", "log.every=100")
    cells = read_grey_png(run.path / "samples/step-000300.png").reshape(8, 10, 8, 10)[
        :, 1:9, :, 1:9
    ]
    assert cells[..., :4].mean() > 0.75
    assert cells[..., 4:].mean() < 0.25

    session = onnxruntime.InferenceSession(run.path / "model.onnx")
    (source,) = session.get_inputs()
    for count in (3, 7):
        given = np.random.default_rng(1).normal(size=(count, 4)).astype(np.float32)
        given = given if model is GAN else np.load(job.folder / "images.npy")[:count]
        images = session.run(["output"], {source.name: given})[0]
        assert images.shape == (count, 1, 8, 8)
        assert images[..., :4].mean() - images[..., 4:].mean() > 0.5


@pytest.mark.parametrize("model", [GAN, VAE], ids=["gan", "vae"])
def test_noise_does_not_depend_on_the_ranks(job, model):
    use_images(job, model)
    job.config["sync"] = {"batch_norm": True}
    job.config["optimizer"] = {"name": "sgd", "lr": 0.01}
    alone, three = job.train(output="alone"), job.train(ranks=3)
    three.assert_same_weights(alone, 1e-5)
    assert three.summary()["eval"] == pytest.approx(alone.summary()["eval"], rel=1e-5)


@pytest.mark.parametrize(
    "override",
    [
        "train.accumulate=2",
        "train.precision=fp16",
        "sync.shard_optimizer=true",
        "sync={mode: local, period: 2, compression: powersgd}",
    ],
)
def test_a_gan_resumes_bit_for_bit(job, override):
    use_images(job, GAN)
    job.config["train"]["ema"] = 0.9
    whole = job.train(override, ranks=2)
    job.train(override, "train.steps=3", ranks=2, output="resumed")
    job.train(override, ranks=2, output="resumed").assert_same_weights(whole)


def test_each_adversary_follows_its_own_loss_and_rate(job):
    use_images(job, GAN)
    job.config["optimizer"]["groups"] = [{"match": "generator", "lr": 0}]
    job.config["checkpoint"] = {"every": 1, "keep": 100}
    run = job.train("train.steps=20")
    first, last = run.tensors(step=1), run.tensors()
    for name in filter(lambda name: name.endswith("weight"), first):
        assert np.array_equal(first[name], last[name]) == name.startswith("generator"), name
    # A discriminator that starts with no idea learns, and then a fixed generator cannot fool it.
    assert run.metrics("discriminator_loss")[0] == pytest.approx(2 * np.log(2), abs=0.05)
    assert run.metrics("discriminator_loss")[-1] < 1.2
    assert run.metrics("generator_loss")[-1] > run.metrics("generator_loss")[0]


def test_tasks_refuse_what_does_not_fit(job):
    assert "a model of its kind, such as dcgan" in job.train("task=gan", status=2).log
    use_text(job, bytes(range(200)))
    assert "no recurrent state" in job.train("model={name: gpt2, heads: 2}", status=2).log
    log = job.train("model.vocabulary=100", status=2).log
    assert "text.txt, sample 25 (from token 100 on): the token 100 is outside" in log
    use_images(job, GAN)
    del job.config["task"]
    assert "set 'task: gan'" in job.train("task=supervised", status=2).log
    assert (
        "no normalize"
        in job.train("data.transforms=[{name: normalize, mean: 0.5, std: 0.5}]", status=2).log
    )


def test_length_buckets_share_weights_and_ignore_their_padding(job):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("abc"), random.integers(1, 30))) for _ in range(61)]
    lines = [f"{'yes' if 'aa' in text else 'no'}\t{text}\n" for text in texts]
    (job.folder / "lines.tsv").write_text("".join(lines))
    job.config["data"] = {"train": {"format": "lines", "path": "lines.tsv", "buckets": [8, 16, 32]}}
    job.config["data"]["eval"] = job.config["data"]["train"] | {"buckets": [4, 32]}
    job.config["model"] = {"name": "text_cnn", "width": 4, "filters": 3, "outputs": 2}
    run = job.train("train.accumulate=2", ranks=3)
    run.assert_same_weights(job.train(output="alone"), 1e-5)

    logits = np.concatenate([run.predict(np.array([list(text.encode())])) for text in texts])
    own = logits[np.arange(61), [int("aa" in text) for text in texts]]
    expected = np.mean(np.log(np.exp(logits).sum(1)) - own)
    assert run.summary()["eval"]["loss"] == pytest.approx(expected, rel=1e-5)


def listed(*layers, outputs=2, padding=None, **keys):
    first = {"name": "embedding", "vocabulary": 256, "width": 4, "padding": padding}
    last = {"name": "linear", "outputs": outputs}
    return {"name": "sequential", "layers": [first, *layers, last], **keys}


def use_lines(job):
    lines = [f"{i % 2}\t{'ab'[i % 2] * 3}{'xyz'[i % 3] * i}\n" for i in range(28)]
    (job.folder / "lines.tsv").write_text("".join(lines))
    job.config["data"] = {"train": {"format": "lines", "path": "lines.tsv", "buckets": [16, 32]}}


def test_a_list_with_a_padding_token_trains_alike_at_any_padded_length(job):
    use_lines(job)
    job.config["data"]["shuffle"] = False
    window = ["channels_first", {"name": "conv", "channels": 4, "size": 5}]
    window += [{"name": "max_pool", "size": 2}, "channels_last"]
    both_ways = {"name": "lstm", "units": 2, "bidirectional": True}
    layers = [*window, {"name": "attention", "heads": 2}, both_ways, "mean"]
    job.config["model"] = listed(*layers, padding=0, context=256)
    run = job.train()
    assert "takes padding" not in run.log
    run.assert_same_weights(job.train("data.train.buckets=[50]", output="longer"), 1e-6)
    text = np.array([list(b"aaaxyzzyx")])
    assert run.predict(np.pad(text, [(0, 0), (0, 90)])) == pytest.approx(run.predict(text), 1e-5)

    job.config["model"] = listed(*layers)
    job.train(output="unmasked").assert_same_weights(
        job.train("data.train.buckets=[50]", output="other"), 1e-6
    )


@pytest.mark.parametrize("model", [listed("flatten"), {"name": "mlp", "outputs": 2}])
def test_a_model_of_one_length_needs_one_bucket(job, model):
    use_lines(job)
    job.config["model"] = model
    assert "'buckets: [32]'" in job.start(job.command("check")).finish(2).stderr
    assert "takes padding" not in job.train("data.train.buckets=[32]", "optimizer.lr=0").log


def test_a_model_that_onnx_cannot_express_trains_and_writes_its_weights(job):
    use_lines(job)
    # The pool leaves one place at some lengths and two at others, and only two need broadcasting.
    window = ["channels_first", {"name": "max_pool", "size": 10}, "instance_norm", "channels_last"]
    job.config["model"] = listed(*window, "mean", context=32)
    run = job.train("data.train.check_padding=false")
    assert "ONNX cannot express the model" in run.log
    assert not (run.path / "model.onnx").exists()
    np.testing.assert_equal(load_file(run.path / "model.safetensors"), run.tensors())
    assert "model.safetensors" in job.tutti("status", "run").stdout
    assert "is finished" in job.train("data.train.check_padding=false").log
    assert "no ONNX file" in job.tutti("predict", "run", "job.yaml", status=2).stderr


@pytest.mark.parametrize(
    ("layers", "status"),
    [
        ([{"name": "attention", "heads": 2}], 2),
        ([{"name": "gru", "units": 4, "bidirectional": True}], 2),
        (["channels_first", {"name": "linear", "outputs": 12}, "channels_last"], 2),
        ([{"name": "attention", "heads": 2, "causal": True}, {"name": "gru", "units": 4}], 0),
    ],
)
def test_a_language_model_may_not_see_the_future(job, layers, status):
    use_text(job, bytes(range(200)), length=12)
    del job.config["task"]
    job.config["model"] = listed(*layers, outputs=256, padding=0)
    log = job.start(job.command("check")).finish(status).stderr
    assert ("sees the tokens that it is to predict" in log) == (status == 2)


def test_a_vae_predicts_its_reconstruction(job):
    use_images(job, VAE)
    run = job.train("train.steps=2")
    row = json.loads(job.tutti("predict", "run", "images.npy").stdout.splitlines()[0])
    expected = run.predict(np.load(job.folder / "images.npy"))[0]
    assert np.ravel(row["values"]) == pytest.approx(expected.ravel(), abs=1e-5)


def test_a_gan_stops_early_only_by_a_metric_that_is_named(job):
    use_images(job, GAN)
    keys = "data.eval_fraction=0.2", "eval.patience=2", "train.steps=2"
    assert "marks no best model" in job.train(*keys, status=2).log
    job.train(*keys, "eval.monitor=generator_loss")


def test_a_prompt_gets_no_start_token_that_training_never_had(job):
    words = Tokenizer(models.WordLevel({"<s>": 0, "a": 1, "b": 2, "c": 3}, "<s>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.add_special_tokens(["<s>"])
    words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    words.save(str(job.folder / "tokenizer.json"))
    (job.folder / "t.txt").write_text("a b c a " * 64)
    source = {
        "format": "text",
        "path": "t.txt",
        "sequence_length": 4,
        "tokenizer": "tokenizer.json",
    }
    job.config["data"] = {"train": source}
    job.config["model"] = {
        "name": "gpt2",
        "vocabulary": 4,
        "context": 4,
        "width": 16,
        "depth": 1,
        "heads": 2,
    }
    job.config["optimizer"] = {"name": "adam", "lr": 0.02}
    job.train("train.steps=60")
    text = job.tutti("generate", "run", "--prompt=a", "--max-tokens=3", "--temperature=0").stdout
    assert text.split() == ["b", "c", "a"]
