"""What trains in an imported model: frozen layers, new heads and adapters."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx_models import (
    MLP,
    TOKENS,
    assert_export_gives_logged_loss,
    changed,
    loss_of,
    make,
    predict,
    use,
    weights_of,
)

pytestmark = pytest.mark.usefixtures("evaluation")


def test_only_the_live_batch_norm_changes_its_statistics(job):
    def norm(name):
        return {
            f"{name}_{part}": np.full(8, value, np.float32)
            for part, value in zip("gbmv", (1, 0, 0, 1), strict=True)
        }

    body = """a = BatchNormalization(input, cold_g, cold_b, cold_m, cold_v)
              b, m, v = BatchNormalization<training_mode=1>(a, hot_g, hot_b, hot_m, hot_v)
              output = MatMul(b, w)"""
    model = use(job, make(body, norm("cold") | norm("hot") | {"w": (8, 3)}), freeze="cold_*")
    run = job.train("train.steps=1", "data.shuffle=false")
    assert changed(model, run) == {"hot_g", "hot_b", "hot_m", "hot_v", "w"}
    mean = job.samples(96)[0][:16].mean(0)
    np.testing.assert_allclose(run.tensors()["hot_m"], 0.1 * mean, atol=1e-5)
    assert_export_gives_logged_loss(job, run)


def test_what_trains_and_what_is_tied(job):
    body = """twin = Identity(w) a = MatMul(input, w) b = MatMul(a, twin) t = Transpose(w)
              c = MatMul(b, t) d = Mul(c, gain) e = MatMul(d, last) f = Max(e, mask)
              output = Add(f, bias)"""
    weights = {"w": (8, 8), "gain": np.float32(0.5), "last": (8, 3), "bias": (3,)}
    model = use(job, make(body, weights | {"mask": np.full(3, -np.inf, np.float32)}))
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", 1, [3]))
    use(job, model)
    assert "parameters: 91" in job.tutti("check", "net.onnx").stdout
    model.producer_name = "pytorch"
    use(job, model)
    run = job.train("optimizer.lr=0.01", "model.train=[twin, last]", "model.freeze=gain")
    assert changed(model, run) == {"w", "last", "bias"}
    assert not np.array_equal(run.tensors()["w"], run.tensors()["twin"])
    assert_export_gives_logged_loss(job, run)
    run = job.train(
        "model.freeze='*'", "model.train=[gain, bias]", "optimizer.lr=0.01", output="other"
    )
    assert changed(model, run) == {"gain", "bias"}
    printed = job.tutti("check", "net.onnx", "model.freeze=last", "model.verbatim=true").stdout
    assert "parameters: 155, of which 131 train" in printed
    assert re.search(r"scalars.*: gain\n  masks.*: mask", printed)


def test_a_weight_trains_however_many_steps_of_an_unrolled_recurrence_read_it(job):
    steps = [f"t{i} = Transpose(w) h{i + 1} = MatMul(h{i}, t{i})" for i in range(100)]
    body = f"h0 = Tanh(input) {' '.join(steps)} output = MatMul(h100, last)"
    model = use(job, make(body, {"w": np.eye(8, dtype=np.float32), "last": (8, 3)}))
    assert changed(model, job.train("optimizer.lr=1e-6")) == {"w", "last"}


@pytest.mark.parametrize(("pool", "opset"), [("mean", 11), ("mean", 18), ("first", 17)])
def test_a_new_head_pools_tokens_and_adapters_are_merged(job, pool, opset):
    random = np.random.default_rng(0)
    fields = {
        "ids": random.integers(20, size=(32, 5)),
        "mask": np.tri(5, dtype=np.int64)[np.arange(32) % 5],
    }
    labels = fields["ids"][:, 0] % 3
    for name, array in (fields | {"labels": labels}).items():
        np.save(job.folder / f"{name}.npy", array)
    source = {
        "format": "npy",
        "inputs": {"mask": "mask.npy", "ids": "ids.npy"},
        "targets": "labels.npy",
    }
    job.config["data"] = {"train": source, "eval": source}
    model = make(
        TOKENS,
        {"table": (20, 5), "query": (5, 5)},
        "int64[N,T] ids, int64[N,T] mask",
        "float[N] output",
        opset,
    )
    use(
        job,
        model,
        head={"from": "hidden", "pool": pool, "outputs": 3},
        lora={"rank": 2, "alpha": 4},
    )
    run = job.train("optimizer.lr=0.5")

    assert changed(model, run) == {"query"}
    trained, state = weights_of(run.path / "model.onnx"), run.tensors()
    change = 2 * (state["query.lora_b"] @ state["query.lora_a"]).T
    np.testing.assert_allclose(trained["query"], weights_of(model)["query"] + change, atol=1e-6)
    body = TOKENS.removesuffix("output = Det(hidden)")
    kept = {name: trained[name] for name in ("table", "query")}
    hidden = predict(make(body, kept, "int64[N,T] ids", "float[N,T,5] hidden"), ids=fields["ids"])
    mask = fields["mask"][..., None]
    pooled = (hidden * mask).sum(1) / mask.sum(1) if pool == "mean" else hidden[:, 0]
    logits = pooled @ trained["head.weight"].T + trained["head.bias"]
    onnx.checker.check_model(run.path / "model.onnx", full_check=True)
    np.testing.assert_allclose(predict(run.path / "model.onnx", **fields), logits, atol=1e-5)
    assert run.summary()["eval"]["loss"] == pytest.approx(loss_of(logits, labels), abs=1e-5)


@pytest.mark.parametrize("producer", ["pytorch", "tutti"])
def test_the_constants_of_a_heads_mean_are_no_weights(job, producer):
    ports = "int64[N,T] ids, int64[N,T] attention_mask", "float[N,T,5] hidden"
    model = make("hidden = Gather(weight, ids)", {"weight": (20, 5)}, *ports)
    model.producer_name = producer
    use(job, model, head={"from": "hidden", "pool": "mean", "outputs": 3})
    np.save(job.folder / "ids.npy", np.ones((96, 4), np.int64))
    job.config["data"]["train"]["inputs"] = {"ids": "ids.npy", "attention_mask": "ids.npy"}
    del job.config["data"]["eval"]
    assert job.train("train.steps=1").weights().keys() == {"weight", "head.weight", "head.bias"}


def test_weights_are_reinitialised_as_pytorch_would_start_them(job):
    model = use(job, make(MLP), reinitialize=["w2", "b2"])
    run = job.train("optimizer.lr=0", "train.steps=1")
    assert changed(model, run) == {"w2", "b2"}
    assert 0.7 / 6**0.5 < abs(run.tensors()["w2"]).max() <= 1 / 6**0.5
    adapted = job.train("model.lora.rank=2", output="adapted").tensors()
    assert not np.array_equal(adapted["w2"], run.tensors()["w2"])
    assert np.array_equal(adapted["w1"], run.tensors()["w1"])
    assert "'w3' matches no parameter" in job.train("model.reinitialize=w3", status=2).log


def test_buffers_stay_where_the_file_tells_and_need_a_key_elsewhere(job):
    body = """a = Div(input, std) b = Mul(a, keep) c = Mul(b, gain) d = Add(c, val_1)
              e = Add(d, val_2) output = MatMul(e, w)"""
    weights = {"std": np.full(8, 2, np.float32), "keep": np.tri(1, 8, 5, np.float32), "w": (8, 3)}
    model = use(job, make(body, weights | {"gain": np.float32(1), "val_1": (8,), "val_2": (8,)}))
    assert "parameters or buffers: 'std', 'val_1', 'val_2'" in job.train(status=2).log
    told = job.train("model.freeze=std", "model.train=val_*", output="told")
    assert changed(model, told) == {"val_1", "val_2", "w"}

    kind = "pkg.torch.export.graph_signature.InputSpec.kind"
    folded = "pkg.onnxscript.optimizer.folded_from"
    model.graph.metadata_props.add(key="signature", value="\np_t: PARAMETER target='t'\n")
    for name, key, value in (
        ("std", kind, "BUFFER"),
        ("gain", kind, "PARAMETER"),
        ("w", kind, "PARAMETER"),
        ("val_1", folded, "['val_0']"),
        ("val_2", folded, "['t', 'val_0']"),
    ):
        note = onnx.helper.make_tensor_value_info(name, 1, weights_of(model)[name].shape)
        note.metadata_props.add(key=key, value=value)
        model.graph.value_info.append(note)
    use(job, model)
    assert changed(model, job.train()) == {"gain", "val_2", "w"}
    for file in ("imported", "model"):
        assert "parameters: 33" in job.tutti("check", f"run/{file}.onnx").stdout


def test_a_mask_that_is_true_for_padding_must_be_named_so(job):
    padding = ~np.tri(5, dtype=bool)[np.arange(16) % 5]
    fields = {"x": job.samples(16, (5, 4))[0], "pad_mask": padding}
    for name, array in (fields | {"y": np.arange(16) % 3}).items():
        np.save(job.folder / f"{name}.npy", array)
    inputs = {name: f"{name}.npy" for name in fields}
    job.config["data"] = {"train": {"format": "npy", "inputs": inputs, "targets": "y.npy"}}
    model = make("h = Relu(x)", {}, "float[N,T,4] x, bool[N,T] pad_mask", "float[N,T,4] h")
    use(job, model, head={"from": "h", "outputs": 3})
    assert "name 'pad_mask' as 'mask' if" in job.train(status=2).log
    run = job.train("model.head.padding=pad_mask")
    kept = ~fields["pad_mask"][..., None]
    pooled = (np.maximum(fields["x"], 0) * kept).sum(1) / kept.sum(1)
    logits = pooled @ run.tensors()["head.weight"].T + run.tensors()["head.bias"]
    np.testing.assert_allclose(predict(run.path / "model.onnx", **fields), logits, atol=1e-5)
    use(job, make("h = Relu(x)", {}, "float[N,T,4] x, bool[N,T] m", "float[N,T,4] h"))
    printed = job.tutti("check", "net.onnx", "model.head={from: h, outputs: 3}", status=2).stderr
    assert "would take in any padding" in printed


def test_a_head_averages_a_convolution_over_its_length(job):
    body = "x = Reshape(input, shape) c = Conv(x, w) h = Relu(c) output = Flatten(h)"
    model = make(body, {"shape": [0, 2, 4], "w": (5, 2, 1)}, outputs="float[N,20] output")
    use(job, model, head={"from": "h", "outputs": 3})
    assert "not tokens" in job.train("model.head.pool=first", status=2).log
    run = job.train()
    assert run.tensors()["head.weight"].shape == (3, 5)
    assert_export_gives_logged_loss(job, run)


@pytest.mark.parametrize(
    ("end", "otherwise"),
    [
        ("h = Transpose<perm=[0,2,3,1]>(c)", 2),
        ("t = Transpose<perm=[0,2,3,1]>(c) h = MatMul(t, v)", 2),
        ("h = Reshape(c, line)", 4),
        (
            """p = GlobalAveragePool(c) f = Flatten(p) g = MatMul(f, v) u = Unsqueeze(g, two)
            h = Mul(c, u)""",
            5,
        ),
        ("p = GlobalAveragePool(c) h = Reshape(p, line)", 1),
    ],
)
def test_a_head_keeps_the_channels_wherever_they_are(job, end, otherwise):
    body = f"x = Reshape(input, shape) c = Conv(x, w) {end} output = Flatten(h)"
    weights = {"shape": [0, 2, 2, 2], "w": (5, 2, 1, 1), "v": (5, 5), "line": [0, 5, -1]}
    weights["two"] = [2, 3]
    use(job, make(body, weights, outputs="float[N,K] output"), head={"from": "h", "outputs": 3})
    assert job.train().tensors()["head.weight"].shape == (3, 5)
    run = job.train("model.head.find_channels=false", output="by_rank")
    assert run.tensors()["head.weight"].shape == (3, otherwise)


def test_each_target_of_lora_must_get_an_adapter(job):
    use(job, make(MLP), lora={"targets": ["w1", "b2"]})
    assert "'b2' gets no adapter" in job.train(status=2).log


def test_weights_do_not_undo_a_reinitialisation(job):
    use(job, make(MLP))
    job.train(output="first")
    job.tutti("export", "first", "-o", "w.safetensors")
    job.config["model"] |= {"weights": "w.safetensors", "reinitialize": "w2"}
    assert "model.skip_weights too" in job.train(status=2).log
    job.train("model.skip_weights=w2")


def test_adapters_reach_a_weight_that_is_split(job):
    body = "q, k = Split<axis=1>(w) a = MatMul(input, q) b = MatMul(input, k) output = Mul(a, b)"
    model = use(job, make(body, {"w": (8, 6)}), lora={"rank": 2})
    assert changed(model, job.train()) == {"w"}


def test_a_head_for_each_pixel_reads_the_channels(job):
    images = np.random.default_rng(0).normal(size=(16, 2, 4, 4)).astype(np.float32)
    ports = "float[N,2,4,4] input", "float[N,4,4,4] output"
    model = make("output = Conv(input, w)", {"w": (4, 2, 1, 1)}, *ports)
    maps = np.moveaxis(predict(model, input=images), 1, -1)
    use(job, model, head={"from": "output", "pool": "none", "outputs": 2}, freeze="w")
    for split in "train", "eval":
        job.set_data(split, images, images.argmax(1))
    run = job.train("loss={name: cross_entropy, class_axis: -1}")
    head = run.tensors()
    assert run.predict(images) == pytest.approx(
        maps @ head["head.weight"].T + head["head.bias"], abs=1e-5
    )


def test_a_tables_features_must_reach_the_model_beside_its_text(job):
    (job.folder / "t.csv").write_text("t,age,y\n" + "ab,1,0\ncd,2,1\n" * 8)
    source = {"format": "csv", "path": "t.csv", "text": "t", "features": "age", "target": "y"}
    use(job, make("output = MatMul(features, w)", {"w": (1, 3)}, "float[N,1] features"))
    job.config["data"] = {"train": source}
    assert "'input' would not reach it" in job.train(status=2).log


ROWS = "t = Transpose<perm=[0,2,1]>(c)"
ENDS = {
    "a layer norm as tf2onnx writes it": f"{ROWS} m = GlobalAveragePool(t) h = Sub(t, m)",
    "attention among places": f"{ROWS} s = MatMul(t, c) a = Softmax(s) h = MatMul(c, a)",
    "a linear layer, transposed": f"{ROWS} l = MatMul(t, v) h = Transpose<perm=[0,2,1]>(l)",
    "a residual that mixes places": f"{ROWS} l = MatMul(c, u) k = Transpose<perm=[0,2,1]>(l)"
    " h = Add(t, k)",
    "a mixer of linear layers": "s = Transpose<perm=[0,2,1]>(x) e = MatMul(s, six)"
    " n = Transpose<perm=[0,2,1]>(e) l = MatMul(n, u) k = Transpose<perm=[0,2,1]>(l)"
    " y = Add(e, k) z = MatMul(y, v) h = Add(y, z)",
    "a channel shuffle": f"{ROWS} g = Reshape(t, groups) s = Transpose<perm=[0,1,3,2]>(g)"
    " h = Reshape(s, rows)",
    "a gate from a convolution over channels": f"{ROWS} m = ReduceMean<axes=[1]>(t)"
    " g = Conv(m, one) h = Mul(t, g)",
}


@pytest.mark.parametrize("end", ENDS)
def test_a_head_follows_the_channels_of_a_sequence(job, end):
    body = f"x = Reshape(input, shape) c = Conv(x, w) {ENDS[end]} output = Flatten(h)"
    weights = {"shape": [0, 2, 4], "w": (6, 2, 1), "v": (6, 6), "u": (4, 4), "one": (1, 1, 1)}
    weights |= {"groups": [0, 4, 2, 3], "rows": [0, 4, 6], "six": (2, 6)}
    use(job, make(body, weights, outputs="float[N,24] output"), head={"from": "h", "outputs": 3})
    assert job.train().tensors()["head.weight"].shape == (3, 6)
