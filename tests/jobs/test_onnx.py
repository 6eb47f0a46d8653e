"""Training, fine-tuning and exporting ONNX files. ONNX Runtime judges the results."""

import json
import re
import shutil
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

MLP = "a = Gemm<transB=1>(input, w1, b1) h = Relu(a) output = Gemm<transB=1>(h, w2, b2)"
MLP_WEIGHTS = {"w1": (6, 8), "b1": (6,), "w2": (3, 6), "b2": (3,)}
TOKENS = """
    e = Gather(table, ids) a = MatMul(e, query) k = Transpose<perm=[0,2,1]>(e) s = MatMul(a, k)
    w = Softmax<axis=2>(s) v = MatMul(w, e) hidden = Tanh(v) output = Det(hidden)"""


def make(
    body,
    weights=MLP_WEIGHTS,
    inputs="float[N,8] input",
    outputs="float[N,3] output",
    opset=17,
    functions="",
):
    """A model whose weights are given as arrays, or as the shapes of random ones."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]>'
        f" g ({inputs}) => ({outputs}) {{ {body} }} {functions}"
    )
    random = np.random.default_rng(0)
    for name, value in weights.items():
        if isinstance(value, tuple):
            value = random.normal(0, 0.4, value).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def use(job, model, **keys):
    onnx.save(model, job.folder / "net.onnx")
    job.config["model"] = {"onnx": "net.onnx", **keys}
    return model


def weights_of(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def changed(model, run):
    before, after = weights_of(model), weights_of(run.path / "model.onnx")
    assert before.keys() <= after.keys()
    return {name for name in before if not np.array_equal(before[name], after[name])}


def predict(model, **feed):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, feed)[0]


def loss_of(logits, labels):
    logits = logits.astype(np.float64)
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels])


def assert_export_gives_logged_loss(job, run, tolerance=1e-5):
    inputs, labels = (np.load(job.folder / f"eval_{part}.npy") for part in "xy")
    onnx.checker.check_model(run.path / "model.onnx", full_check=True)
    assert loss_of(run.predict(inputs), labels) == pytest.approx(
        run.summary()["eval"]["loss"], abs=tolerance
    )


@pytest.fixture(autouse=True)
def evaluation(job):
    job.set_data("eval", *job.samples(24, seed=1))


def test_two_ranks_take_the_steps_that_the_same_native_model_takes(job):
    job.train("train.steps=1", "optimizer.lr=0", output="start")
    native = job.train(output="native")
    job.config["model"] = {"onnx": "start/model.onnx"}
    imported = job.train(ranks=2)
    imported.assert_same_weights(native, 1e-5)
    assert_export_gives_logged_loss(job, imported)
    printed = job.tutti("eval", "run/model.onnx", "job.yaml", ranks=2).stdout
    assert json.loads(printed) == pytest.approx(imported.summary()["eval"])


BAKED = {
    "reshape": (
        "x = Reshape(input, shape) h = Flatten(x) a = Gemm<transB=1>(h, w, b)"
        " output = Reshape(a, last)",
        lambda n: {"shape": [n, 2, 4], "last": [n, 3], "w": (3, 8), "b": (3,)},
    ),
    "merged": (
        "x = Reshape(input, shape) a = MatMul(x, w) c = Reshape(a, last) output = MatMul(c, v)",
        lambda n: {"shape": [2 * n, 4], "last": [n, 4], "w": (4, 2), "v": (4, 3)},
    ),
    "token": (
        "c = Expand(token, shape) x = Concat<axis=1>(c, input) output = MatMul(x, w)",
        lambda n: {"token": (1, 2), "shape": [n, 2], "w": (10, 3)},
    ),
}


@pytest.mark.parametrize(
    ("kind", "baked"), [("reshape", 32), ("merged", 4), ("merged", 1), ("token", 1)]
)
def test_a_baked_batch_size_is_freed_and_the_export_runs_at_any(job, kind, baked):
    body, weights = BAKED[kind]
    original = use(
        job, make(body, weights(baked), f"float[{baked},8] input", f"float[{baked},3] output")
    )
    run = job.train("train.batch_size=32")
    assert_export_gives_logged_loss(job, run)
    trained = weights_of(run.path / "model.onnx")
    for tensor in original.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(trained[tensor.name], tensor.name))
    inputs = job.samples(64)[0]
    expected = np.concatenate([predict(original, input=x) for x in np.split(inputs, 64 // baked)])
    for size in (1, 7, 64):
        np.testing.assert_allclose(run.predict(inputs[:size]), expected[:size], atol=1e-4)


def test_a_model_that_mixes_its_samples_is_not_given_another_batch_size(job):
    use(
        job,
        make(
            "x = MatMul(mix, input) output = MatMul(x, w)",
            {"mix": (4, 4), "w": (8, 3)},
            "float[4,8] input",
            "float[4,3] output",
        ),
    )
    assert "exported for batches of 4" in job.train(status=2).log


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


def test_a_rank_without_samples_takes_part_in_global_batch_norm(job):
    body = """x = Reshape(input, shape) n = BatchNormalization(x, g, b, m, v) f = Reshape(n, flat)
              output = MatMul(f, w)"""
    weights = {"shape": [0, 2, 4], "flat": [0, -1], "g": (2,), "b": (2,), "m": (2,), "w": (8, 3)}
    use(job, make(body, weights | {"v": np.ones(2, np.float32)}))
    job.set_data("train", *job.samples(17))
    job.train("sync.batch_norm=true", ranks=2).assert_same_weights(job.train(output="one"), 1e-5)


def test_dropout_follows_the_training_mode_on_any_number_of_ranks(job):
    body = "d = Dropout(input, ratio, mode) output = MatMul(d, w)"
    runs = {}
    for mode, ratio, ranks in ((False, 0.5, 1), (True, 0.5, 2), (False, 0, 1)):
        use(job, make(body, {"ratio": np.float32(ratio), "mode": mode, "w": (8, 3)}))
        runs[mode, ratio] = job.train(ranks=ranks, output=f"{mode}{ratio}")
    runs[True, 0.5].assert_same_weights(runs[False, 0.5], 1e-5)
    assert runs[False, 0.5].metrics("loss")[0] != pytest.approx(runs[False, 0].metrics("loss")[0])
    assert_export_gives_logged_loss(job, runs[True, 0.5])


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
    run = job.train("optimizer.lr=0.01")
    assert run.tensors().keys() == {"w", "twin", "last", "bias"}
    assert not np.array_equal(run.tensors()["w"], run.tensors()["twin"])
    assert_export_gives_logged_loss(job, run)
    run = job.train(
        "model.freeze='*'", "model.train=[gain, bias]", "optimizer.lr=0.01", output="other"
    )
    assert changed(model, run) == {"gain", "bias"}
    printed = job.tutti("check", "net.onnx", "model.freeze=last").stdout
    assert "parameters: 155, of which 131 train" in printed
    assert re.search(r"scalars.*: gain\n  masks.*: mask", printed)


def test_a_model_of_half_floats_trains_in_float32_and_is_exported_as_it_was(job):
    halves = {name: value.astype(np.float16) for name, value in weights_of(make(MLP)).items()}
    use(job, make(MLP, {name: value.astype(np.float32) for name, value in halves.items()}))
    wide = job.train(output="wide")
    use(job, make(MLP, halves, "float16[N,8] input", "float16[N,3] output"))
    run = job.train()
    run.assert_same_weights(wide)
    inputs = job.samples(5)[0]
    np.testing.assert_allclose(
        run.predict(inputs.astype(np.float16)), wide.predict(inputs), atol=0.05
    )


def test_functions_a_final_softmax_and_an_own_loss_leave_the_steps_the_same(job):
    use(job, make(MLP))
    plain = job.train(output="plain")
    function = """<domain: "local", opset_import: ["": 17]> Layer <flip: int = 1> (x, w, b) => (y)
                  { y = Gemm<transB: int = @flip>(x, w, b) }"""
    body = """a = local.Layer(input, w1, b1) h = Relu(a) z = local.Layer<flip=1>(h, w2, b2)
              output = Softmax(z)"""
    use(job, make(body, functions=function))
    run = job.train()
    run.assert_same_weights(plain, 1e-6)
    np.testing.assert_allclose(run.predict(job.samples(4)[0]).sum(1), 1, atol=1e-6)

    body = MLP + " loss = SoftmaxCrossEntropyLoss(output, target)"
    use(
        job,
        make(
            body,
            inputs="int64[N] target, float[N,8] input",
            outputs="float[N,3] output, float loss",
        ),
    )
    job.train("loss={name: model, output: loss}", ranks=2, output="own").assert_same_weights(
        plain, 1e-5
    )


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


def test_weights_are_reinitialised_as_pytorch_would_start_them(job):
    model = use(job, make(MLP), reinitialize=["w2", "b2"])
    run = job.train("optimizer.lr=0", "train.steps=1")
    assert changed(model, run) == {"w2", "b2"}
    assert 0.7 / 6**0.5 < abs(run.tensors()["w2"]).max() <= 1 / 6**0.5
    adapted = job.train("model.lora.rank=2", output="adapted").tensors()
    assert not np.array_equal(adapted["w2"], run.tensors()["w2"])
    assert np.array_equal(adapted["w1"], run.tensors()["w1"])
    assert "'w3' matches no parameter" in job.train("model.reinitialize=w3", status=2).log


def test_a_run_outlives_its_file_and_refuses_a_changed_one(job):
    use(job, make(MLP))
    whole = job.train(output="whole")
    job.train("train.epochs=1")
    use(job, make(MLP.replace("Relu", "Tanh")))
    assert "the content of the file in model.onnx" in job.train(status=2).log
    job.tutti("export", "run", "-o", "early.onnx")
    assert "Relu" in [node.op_type for node in onnx.load(job.folder / "early.onnx").graph.node]
    (job.folder / "net.onnx").unlink()
    job.train().assert_same_weights(whole)
    (job.folder / "run/imported.onnx").unlink()
    use(job, make(MLP.replace("Relu", "Tanh")))
    assert "has changed" in job.tutti("export", "run", "-o", "late.onnx", status=2).stderr


def test_attention_in_steps_runs_as_the_fused_kernel(job):
    body = """x = Reshape(input, shape) k = Transpose<perm=[0,1,3,2]>(x) q = Mul(x, g)
              p = MatMul(q, k) s = Add(p, mask) t = Softmax(s) a = MatMul(t, x) f = Flatten(a)
              output = MatMul(f, w)"""
    mask = np.triu(np.full((2, 2), -np.inf, np.float32), 1)
    use(job, make(body, {"shape": [0, 1, 2, 4], "g": (4,), "mask": mask, "w": (8, 3)}))
    command = job.command("check", "--graph")
    assert "attention_grad" in job.start(command).finish().stdout
    assert_export_gives_logged_loss(job, job.train())


@pytest.mark.parametrize(("weight", "result"), [("onnx::Conv_7", "y"), ("w", "getitem_3")])
def test_a_batch_norm_that_the_exporter_folded_away_is_warned_of(job, weight, result):
    body = f'x = Reshape(input, shape) {result} = Conv(x, "{weight}") output = Flatten({result})'
    use(job, make(body, {"shape": [0, 2, 4], weight: (3, 2, 4)}))
    assert "folded batch norm into 1 convolutions" in job.train().log


def test_a_freed_batch_leaves_the_length_of_a_sequence_open(job):
    body = "b = Reshape(input, flat) a = MatMul(b, w) output = Reshape(a, last)"
    weights = {"flat": [-1, 6], "last": [2, -1, 3], "w": (6, 3)}
    use(job, make(body, weights, "float[2,L,6] input", "float[2,L,3] output"))
    for split in ("train", "eval"):
        job.set_data(split, job.samples(16, (5, 6))[0], np.zeros((16, 5), np.int64))
    run = job.train()
    inputs = job.samples(5, (7, 6))[0]
    np.testing.assert_allclose(run.predict(inputs), inputs @ run.tensors()["w"], atol=1e-5)


UNFREEABLE = {
    "mixed samples": make(
        "m = ReduceMean<axes=[0]>(input) output = Add(input, m)",
        {},
        "float[1,8] input",
        "float[1,8] output",
    ),
    "a sum over the baked size": make(
        "s = ReduceSum<keepdims=0>(input) output = Div(s, n)",
        {"n": np.float32(2)},
        "float[2,8] input",
        "float output",
    ),
    "baked indices": make(
        "output = Gather(input, k)", {"k": [0, 1]}, "float[2,8] input", "float[2,8] output"
    ),
    "too large to try": make(
        "e = Expand(input, k) output = Exp(e)",
        {"k": [1, 60000, 60000]},
        "float[1,1,1] input",
        "float[1,60000,60000] output",
    ),
}


@pytest.mark.parametrize("kind", UNFREEABLE)
def test_a_batch_size_stays_baked_unless_the_check_passes(job, kind):
    use(job, UNFREEABLE[kind])
    refusal = job.tutti("check", "net.onnx", status=2).stderr
    causes = {"too large to try": "over 2 GiB", "baked indices": "does not grow"}
    assert causes.get(kind, "changes with it") in refusal
    assert "dynamic first axis" in refusal


def test_a_mean_over_a_baked_batch_is_freed(job):
    body = "output = ReduceMean<keepdims=0>(input)"
    use(job, make(body, {}, "float[2,8] input", "float output"))
    assert "float32[batch, 8]" in job.tutti("check", "net.onnx").stdout


def test_stochastic_depth_follows_the_mode_and_other_draws_are_warned_of(job):
    body = """a = MatMul(input, w) u = RandomUniformLike(a) k = Less(u, p) f = Cast<to=1>(k)
              g = Div(f, q) output = Mul(a, g)"""
    use(job, make(body, {"w": (8, 3), "p": np.float32(0.5), "q": np.float32(0.5)}))
    job.set_data("eval", *job.samples(96))
    run = job.train("optimizer.lr=0", "train.batch_size=96")
    inputs = job.samples(5)[0]
    np.testing.assert_allclose(run.predict(inputs), inputs @ run.tensors()["w"], atol=1e-5)
    assert_export_gives_logged_loss(job, run)
    assert run.metrics("loss")[0] != pytest.approx(run.summary()["eval"]["loss"], abs=1e-3)
    assert "draw random numbers" not in run.log
    use(job, make(body, {"w": (8, 3), "p": np.float32(0.5), "q": np.float32(2)}))
    assert "draw random numbers" in job.train(output="other").log


def test_live_dropout_in_a_branch_is_refused(job):
    body = """a = MatMul(input, w) output = If(c)<
              then_branch = t () => (float[N,3] z) { z = Dropout(a, p, mode) },
              else_branch = e () => (float[N,3] y) { y = Identity(a) }>"""
    for mode in (False, True):
        use(job, make(body, {"w": (8, 3), "c": True, "p": np.float32(0.5), "mode": mode}))
        printed = job.tutti("check", "net.onnx", status=2 * mode).stderr
        assert ("inside a branch" in printed) == mode


def test_buffers_stay_where_the_file_tells_and_are_warned_of_elsewhere(job):
    body = """a = Div(input, std) b = Mul(a, keep) c = Mul(b, gain) d = Add(c, val_1)
              e = Add(d, val_2) output = MatMul(e, w)"""
    weights = {"std": np.full(8, 2, np.float32), "keep": np.tri(1, 8, 5, np.float32), "w": (8, 3)}
    model = use(job, make(body, weights | {"gain": np.float32(1), "val_1": (8,), "val_2": (8,)}))
    run = job.train(output="untold")
    assert changed(model, run) == {"std", "val_1", "val_2", "w"}
    assert "may be buffers" in run.log
    assert "may be" not in job.train("model.freeze=std", "model.train=val_*", output="told").log

    kind = "pkg.torch.export.graph_signature.InputSpec.kind"
    folded = "pkg.onnxscript.optimizer.folded_from"
    model.graph.metadata_props.add(key="signature", value="\np_t: PARAMETER target='t'\n")
    for name, key, value in (
        ("std", kind, "BUFFER"),
        ("gain", kind, "PARAMETER"),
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


def test_a_softmax_that_may_not_be_over_the_classes_is_not_passed_over(job):
    body = "a = MatMul(input, w) p = Softmax(a) output = Reshape(p, shape)"
    use(job, make(body, {"w": (8, 3), "shape": [-1, 3]}))
    assert "rearranged after the Softmax" in job.train(status=2).log
    use(job, make("a = MatMul(input, w) output = Softmax<axis=0>(a)", {"w": (8, 3)}))
    assert "is over axis 0" in job.train().log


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
    printed = job.tutti("check", "net.onnx", "model.head={from: h, outputs: 3}").stderr
    assert "takes in any padding" in printed


def test_a_head_averages_a_convolution_over_its_length(job):
    body = "x = Reshape(input, shape) c = Conv(x, w) h = Relu(c) output = Flatten(h)"
    model = make(body, {"shape": [0, 2, 4], "w": (5, 2, 1)}, outputs="float[N,20] output")
    use(job, model, head={"from": "h", "outputs": 3})
    assert "not tokens" in job.train("model.head.pool=first", status=2).log
    run = job.train()
    assert run.tensors()["head.weight"].shape == (3, 5)
    assert_export_gives_logged_loss(job, run)


def test_each_target_of_lora_must_get_an_adapter(job):
    use(job, make(MLP), lora={"targets": ["w1", "b2"]})
    assert "'b2' gets no adapter" in job.train(status=2).log


def test_a_weight_that_outgrows_float16_is_not_exported_as_infinity(job):
    weights = {"w": np.zeros((8, 3), np.float16)}
    ports = "float16[N,8] input", "float16[N,3] output"
    use(job, make("output = MatMul(input, w)", weights, *ports))
    assert "too large for the file's float16" in job.train("optimizer.lr=1e7", status=None).log
    assert not (job.folder / "run/model.onnx").exists()


def external(name, shape, location):
    tensor = onnx.TensorProto(name=name, data_type=1, dims=shape, data_location=1)
    tensor.external_data.add(key="location", value=location)
    return tensor


def test_a_model_over_2_gib_is_exported_twice_and_moved(job, monkeypatch):
    # It writes 6 GB, which takes minutes on a slow or busy disk.
    monkeypatch.setattr(sys.modules[type(job).__module__], "DEADLINE_SECONDS", 1200)
    rows = 2**28 + 8
    with (job.folder / "table.bin").open("wb") as file:
        file.seek(8 * (rows - 2))
        file.write(np.int32([1, 2, 3, 4]).tobytes())
    model = make(
        "i = Gather(table, last) r = Cast<to=1>(i) f = Reshape(r, four) a = MatMul(f, v)"
        " b = MatMul(input, w) output = Add(a, b)",
        {"last": [rows - 2, rows - 1], "four": [4], "v": (4, 3), "w": (8, 3)},
    )
    model.graph.initializer.append(external("table", [rows, 2], "table.bin"))
    # As integers, the table stays out of the checkpoint, which would take as long again to write.
    model.graph.initializer[-1].data_type = onnx.TensorProto.INT32
    use(job, model)
    try:
        run = job.train("train.steps=1")
        sizes = {file.name: file.stat().st_size for file in run.path.glob("model.onnx*")}
        assert sizes["model.onnx.data"] > 2**31
        job.tutti("export", "run", "-o", "run/model.onnx")
        run.path = run.path.rename(job.folder / "moved")
        assert sizes == {file.name: file.stat().st_size for file in run.path.glob("model.onnx*")}
        assert_export_gives_logged_loss(job, run)
    finally:
        shutil.rmtree(job.folder)


def test_infer_reads_both_formats_and_follows_the_data(job):
    body = (
        "i = NonZero(x) t = Transpose(i) picked = GatherND(y, t) total = ReduceSum<keepdims=0>(y)"
    )
    use(job, make(body, {}, "bool[2,2] x, float[2,2] y", "float[K] picked, float total"))
    np.save(job.folder / "x.npy", np.array([[False, True], [True, True]]))
    onnx.save_tensor(numpy_helper.from_array(np.float32([[1, 2], [3, 4]])), job.folder / "y.pb")
    job.tutti("infer", "net.onnx", "x.npy", "y.pb", "-o", "out")
    assert [np.load(job.folder / f"out/output_{i}.npy").tolist() for i in (0, 1)] == [[2, 3, 4], 10]
    refusal = job.tutti("infer", "net.onnx", "y.pb", "x.npy", "-o", "out", status=2).stderr
    assert "the input 'x' must be bool[2, 2], and is float32[2, 2]" in refusal


def test_all_unsupported_operators_are_listed_at_once(job):
    use(job, make("[first] a = Det(input) [second] b = local.Magic(a) [third] output = Det(b)"))
    log = job.train(ranks=2, status=2).log
    assert log.count("Det in 'first', 'third'\n  local.Magic in 'second'") == 1
    assert not (job.folder / "run").exists()


def with_tensor(tensor):
    model = make("output = MatMul(input, w)", {})
    model.graph.initializer.append(tensor)
    return model


FOREVER = """go = Constant<value=bool{1}>() output = Loop<body = g (int64 i, bool c, float a)
             => (bool d, float b) { d = Identity(c) b = Neg(a) }>(, go, input)"""
BAD = {
    "cut short": make(MLP).SerializeToString()[:200],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "has a cycle": make("a = Add(input, output) output = Relu(a)"),
    "nothing defines it": make("output = Add(input, ghost)"),
    "defined twice": make("output = Relu(input) output = Tanh(input)"),
    "types differ": make("output = Add(input, k)", {"k": [1]}),
    "the attribute 'slope' is not supported": make("output = Relu<slope=0.1>(input)"),
    "'alpha' has the wrong type": make('output = Elu<alpha="x">(input)'),
    "input 1 is not supported": make("output = Relu(input, input)"),
    "the limit is 2^34": make("output = Expand(input, k)", {"k": [10**6, 10**6, 1, 1]}),
    "takes 4000000000000 elements": with_tensor(
        onnx.TensorProto(name="w", data_type=1, dims=[2 * 10**6] * 2)
    ),
    "'../w.bin' lies outside": with_tensor(external("w", [8, 3], "../w.bin")),
    "'link.bin' lies outside": with_tensor(external("w", [8, 3], "link.bin")),
    "'lost.bin' is missing": with_tensor(external("w", [8, 3], "lost.bin")),
    "call themselves": make(
        "output = local.F(input)",
        functions='<domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }',
    ),
    "once its loops are unrolled": make(FOREVER),
    "depends on the data": make("i = NonZero(input) output = Cast<to=1>(i)"),
    "it has opset 99": make(MLP, opset=99),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_model_is_refused_with_the_cause(job, cause):
    folder = job.folder / "inner"
    folder.mkdir()
    (job.folder / "w.bin").write_bytes(bytes(96))
    (folder / "link.bin").symlink_to("../w.bin")
    model = BAD[cause]
    (folder / "net.onnx").write_bytes(
        model if isinstance(model, bytes) else model.SerializeToString()
    )
    assert cause in job.tutti("check", "inner/net.onnx", status=2).stderr
