"""An imported model trains as the same native one does."""

import json

import numpy as np
import pytest
from onnx_models import (
    MLP,
    assert_export_gives_logged_loss,
    changed,
    make,
    predict,
    use,
    weights_of,
)

pytestmark = pytest.mark.usefixtures("evaluation")


def test_two_ranks_take_the_steps_that_the_same_native_model_takes(job):
    job.train("train.steps=1", "optimizer.lr=0", output="start")
    native = job.train(output="native")
    job.config["model"] = {"onnx": "start/model.onnx"}
    imported = job.train(ranks=2)
    imported.assert_same_weights(native, 1e-5)
    assert_export_gives_logged_loss(job, imported)
    printed = job.tutti("eval", "run/model.onnx", "job.yaml", ranks=2).stdout
    assert json.loads(printed) == pytest.approx(imported.summary()["eval"])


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


@pytest.mark.parametrize("square", ["Mul(d, d)", "Pow(d, two)"])
def test_the_deviation_of_equal_values_has_a_gradient_of_zero(job, square):
    body = f"""a = MatMul(input, w) m = ReduceMean<axes=[1]>(z) d = Sub(z, m) s = {square}
               v = ReduceMean<axes=[1]>(s) u = Mul(v, two) r = Sqrt(u) output = Add(a, r)"""
    weights = {"w": (8, 3), "dead": np.zeros((8, 4), "f"), "two": np.float32(2)}
    model = use(job, make("z = MatMul(input, dead) " + body, weights))
    assert changed(model, job.train()) == {"w"}


def test_attention_in_steps_runs_as_the_fused_kernel(job):
    body = """x = Reshape(input, shape) k = Transpose<perm=[0,1,3,2]>(x) q = Mul(x, g)
              p = MatMul(q, k) s = Add(p, mask) t = Softmax(s) a = MatMul(t, x) f = Flatten(a)
              output = MatMul(f, w)"""
    mask = np.triu(np.full((2, 2), -np.inf, np.float32), 1)
    use(job, make(body, {"shape": [0, 1, 2, 4], "g": (4,), "mask": mask, "w": (8, 3)}), train="g")
    command = job.command("check", "--graph")
    assert "attention_grad" in job.start(command).finish().stdout
    assert_export_gives_logged_loss(job, job.train())


@pytest.mark.parametrize(("bias", "result"), [("onnx::Conv_7", "y"), ("b", "getitem_3")])
def test_a_batch_norm_that_the_exporter_folded_away_is_warned_of(job, bias, result):
    body = f'x = Reshape(input, shape) {result} = Conv(x, w, "{bias}") output = Flatten({result})'
    use(job, make(body, {"shape": [0, 2, 4], "w": (3, 2, 4), bias: (3,)}))
    assert "folded batch norm into 1 layers" in job.train().log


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


def test_prelu_of_opset_six_has_a_slope_for_each_channel(job):
    x, slopes = job.samples(2, (3, 3))[0], np.float32([0.1, 0.5, 0.9])
    kind = "float[2,3,3]"
    use(job, make("output = PRelu(input, w)", {"w": slopes}, f"{kind} input", f"{kind} output", 6))
    np.save(job.folder / "x.npy", x)
    job.tutti("infer", "net.onnx", "x.npy", "-o", "out")
    expected = np.where(x > 0, x, x * slopes[:, None])
    np.testing.assert_array_equal(np.load(job.folder / "out/output_0.npy"), expected)


def test_angles_keep_their_digits_in_mixed_precision(job):
    body = "a = MatMul(input, rates) c = Cos(a) output = MatMul(c, w)"
    weights = {"rates": 10000 ** -np.linspace(0, 1, 4, dtype=np.float32)[None], "w": (4, 3)}
    model = use(job, make(body, weights, "float[N,1] input"), freeze="rates")
    positions = np.arange(1920, 2048, dtype=np.float32)[:, None]
    for split in ("train", "eval"):
        job.set_data(split, positions, predict(model, input=positions))
    assert job.train("loss=mse", "train.precision=bf16").metrics("loss")[0] < 1e-4


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.03)])
@pytest.mark.parametrize(
    "masking", ["fill = Where(hidden, low, zero) s = Add(p, fill)", "s = Where(hidden, low, p)"]
)
def test_a_query_whose_keys_are_all_masked_by_a_finite_number(job, masking, precision, tolerance):
    job.config["data"] = {"train": job.save_data("train", *job.samples(32, shape=(4, 8)))}
    body = f"""q = MatMul(input, wq) v = MatMul(input, wv) k = Transpose<perm=[0,2,1]>(input)
               p = MatMul(q, k) {masking} SOFTMAX y = MatMul(a, v)
               output = ReduceMean<keepdims=0, axes=[1]>(y)"""
    hidden = np.array([[1, 1, 1, 1], [1, 0, 1, 1], [1, 0, 0, 1], [1, 0, 0, 0]], bool)
    weights = {"wq": (8, 8), "wv": (8, 3), "hidden": hidden}
    weights |= {"low": np.finfo(np.float32).min, "zero": np.float32(0)}
    spelt_out = (
        "m = ReduceMax<axes=[2]>(s) d = Sub(s, m) e = Exp(d) t = ReduceSum(e, last) a = Div(e, t)"
    )
    runs = []
    for softmax, own in ((spelt_out, "fp32"), ("a = Softmax(s)", precision)):
        use(
            job,
            make(body.replace("SOFTMAX", softmax), weights | {"last": [2]}, "float[N,4,8] input"),
        )
        runs.append(job.train(f"train.precision={own}", "train.epochs=1", output=f"run{len(runs)}"))
    runs[1].assert_same_weights(runs[0], tolerance)
    assert runs[1].metrics("loss") == pytest.approx(runs[0].metrics("loss"), tolerance)


def test_coordinates_that_a_layer_corrects_keep_their_digits_in_mixed_precision(job):
    x, _ = job.samples(32)
    origin = np.float32(1000) + np.arange(8, dtype=np.float32)
    job.config["data"] = {"train": job.save_data("train", x, x * 0 + origin)}
    body = """d = MatMul(input, w) c = Add(d, origin) r = MatMul(c, v) s = Mul(r, tiny)
              output = Add(c, s)"""
    weights = {"w": (8, 8), "v": (8, 8), "origin": origin, "tiny": np.float32(1e-5)}
    use(job, make(body, weights, outputs="float[N,8] output"))
    job.config |= {"loss": "mse", "optimizer": {"lr": 0}}
    exact = job.train(output="exact").metrics("loss")
    assert job.train("train.precision=bf16").metrics("loss") == pytest.approx(exact, 0.01)
