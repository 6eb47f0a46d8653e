"""An exported model trains as its source does in PyTorch, or is refused with the cause.

record_exports.py wrote the files of exports/, and the weights that PyTorch reaches from each.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import changed, make, predict, use, weights_of
from safetensors.numpy import load_file, save_file

EXPORTS = Path(__file__).parent / "exports"


def start(job, name, **keys):
    """Sets the job up as the recording was. Returns PyTorch's first and last `state_dict`."""
    arrays = np.load(EXPORTS / f"{name.rpartition('_')[0]}.npz")
    job.set_data("train", arrays["x"], arrays["y"])
    job.config |= {
        "model": {"onnx": str(EXPORTS / f"{name}.onnx"), **keys},
        "loss": "mse",
        "optimizer": {"name": "sgd", "lr": 0.1},
        "train": {"steps": 5, "batch_size": 16},
    }
    return [
        {key.partition("/")[2]: arrays[key] for key in arrays if key.startswith(stage)}
        for stage in ("first/", "last/")
    ]


def assert_state_dict(job, expected):
    job.tutti("export", "run", "-o", "out.safetensors")
    ours = load_file(job.folder / "out.safetensors")
    assert ours.keys() == expected.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], expected[name], 0, 2e-5, err_msg=name, strict=True)


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"{model}_{exporter}"
            for model in ("language", "pictures", "recurrent", "sequence")
            for exporter in ("dynamo", "torchscript")
        ),
        "language_unoptimised",
        *(
            f"{model}_{exporter}"
            for model in ("clamped", "strictly_clamped")
            for exporter in ("dynamo", "torchscript", "unoptimised")
        ),
        "buffered_dynamo",
        "tying_dynamo",
        "chosen_dynamo",
        "one_output_dynamo",
        "rounded_dynamo",
        "rounded_unoptimised",
        "detached_dynamo",
        "detached_twin_unoptimised",
        "vq_means_last_unoptimised",
        "vq_mse_first_dynamo",
        "indexed_dynamo",
        "advantage_unoptimised",
        "temperature_unoptimised",
        "blended_unoptimised",
        "weighted_torchscript",
        "unbiased_torchscript",
        "normed_dynamo",
        "bare_normed_dynamo",
        "bare_normed_last_dynamo",
        "convolved_dynamo",
        "slowly_normed_dynamo",
        "adapted_torchscript",
        "low_rank_dynamo",
        "outer_bias_torchscript",
        "tied_bias_torchscript",
        "copied_torchscript",
        "attending_torchscript",
        "bare_encoder_dynamo",
        "bare_decoder_dynamo",
    ],
)
def test_it_ends_with_pytorchs_state_dict(job, name):
    _, last = start(job, name)
    run = job.train()
    assert_state_dict(job, last)
    for key, tensor in run.tensors().items():
        np.testing.assert_allclose(tensor, last[key], 0, 2e-5, err_msg=key)

    # The exported model keeps the file's names, and computes with the trained weights.
    original = onnx.load(EXPORTS / f"{name}.onnx")
    assert weights_of(original).keys() <= weights_of(run.path / "model.onnx").keys()
    x, y = (np.load(job.folder / f"train_{part}.npy") for part in "xy")
    error = np.mean((predict(run.path / "model.onnx", x=x) - y) ** 2)
    job.config["data"]["eval"] = job.config["data"]["train"]
    assert error == pytest.approx(
        job.train("train.steps=5", output="e").summary()["eval"]["loss"], 1e-4
    )


@pytest.mark.parametrize(
    "model",
    [
        "symmetric",
        "extended",
        "overlapping",
        "repeated",
        "toeplitz",
        "masked",
        "elements",
        "one_plus",
        "standardised",
    ],
)
def test_a_folded_tensor_that_would_train_free_of_its_formula_is_refused(job, model):
    start(job, f"{model}_dynamo")
    assert "from 'weight' and kept only the result" in job.train(status=2).log


@pytest.mark.parametrize("name", ["halves_dynamo", "recurring_dynamo", "relative_torchscript"])
def test_a_folded_tensor_whose_elements_are_its_parameters_trains_alike(job, name):
    _, last = start(job, name)
    ours = job.train().tensors()
    for key in ("first.weight", "first.bias"):
        np.testing.assert_allclose(ours[key], last[key], 0, 2e-5, err_msg=key)


def test_a_gradient_through_a_block_that_may_be_under_no_grad_is_refused(job):
    start(job, "unscaled_dynamo")
    assert "'amax' is computed under torch.no_grad or" in job.train(status=2).log
    job.train("model.freeze=first")


@pytest.mark.parametrize(
    ("name", "start", "status"),
    [("edge_weight", np.eye, 2), ("edge_mask", np.eye, 0), ("attention.bias", np.tri, 0)],
)
def test_zeros_and_ones_are_a_mask_only_if_they_are_named_or_shaped_so(job, name, start, status):
    body = f"""a = Mul("fc.weight", "{name}") output = MatMul(input, a)"""
    model = make(body, {"fc.weight": (8, 3), name: start(8, 3, dtype="f")})
    model.producer_name = "pytorch"
    use(job, model)
    assert (f"or buffers: '{name}'" in job.train(status=status).log) == (status == 2)


def test_a_folded_table_of_positions_is_refused_until_a_key_decides(job):
    for name in ("sinusoidal", "positioned"):
        _, last = start(job, f"{name}_torchscript")
        assert "parameters or buffers: 'onnx::Add" in job.train(status=2).log
    job.config["model"]["train"] = ["onnx::Add_13"]
    last["places.weight"] = last["places.weight"][:3]
    ours = job.train().tensors()
    (folded,) = ours.keys() - last.keys()
    ours["places.weight"] = ours.pop(folded)
    for name, tensor in last.items():
        np.testing.assert_allclose(ours[name], tensor, 0, 2e-5, err_msg=name)
    job.tutti("export", "run", "-o", "out.safetensors", status=2)


@pytest.mark.parametrize("model", ["reaching", "unbiased_attention"])
def test_weights_whose_names_the_file_has_lost_do_not_pass_for_the_source_models(job, model):
    start(job, f"{model}_torchscript", train=["*"])
    job.train()
    log = job.tutti("export", "run", "-o", "out.safetensors", status=2).stderr
    assert "does not tell what the source model calls it" in log


def test_clones_with_zero_biases_train_apart_beside_an_unused_parameter(job):
    _, last = start(job, "bare_cloned_dynamo")
    ours = job.train().tensors()
    assert ours.keys() == last.keys() - {"unused"}
    for name, tensor in ours.items():
        np.testing.assert_allclose(tensor, last[name], 0, 2e-5, err_msg=name)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("model", ["language", "recurrent", "sequence"])
def test_pytorchs_weights_load_under_their_names(job, model, exporter):
    _, last = start(job, f"{model}_{exporter}", weights="given.safetensors")
    # As Hugging Face does, a tied weight is saved under one of its names.
    given = {name: tensor for name, tensor in last.items() if name != "words.weight"}
    save_file(given, job.folder / "given.safetensors")
    job.train("optimizer.lr=0")
    assert_state_dict(job, last)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_module_is_frozen_by_its_name(job, exporter):
    first, _ = start(job, f"sequence_{exporter}", freeze="encoder")
    for name, tensor in job.train().tensors().items():
        assert np.array_equal(tensor, first[name]) == name.startswith("encoder."), name


def test_a_folded_tower_that_is_called_twice_stays_one(job):
    _, last = start(job, "siamese_torchscript")
    ours = job.train().tensors()
    assert len(ours) == len(last)
    for name, tensor in last.items():
        own = name.replace("tower.1.", "tower.0_batch_norm.")
        np.testing.assert_allclose(ours[own], tensor, 0, 2e-5, err_msg=name)


def test_a_loss_whose_sum_the_exporter_dropped_is_refused(job):
    job.set_data("train", *job.samples(16, (4,)))
    job.config["data"]["train"] = {"format": "npy", "inputs": {"x": "train_x.npy"}}
    job.config |= {"model": {"onnx": str(EXPORTS / "summing_dynamo.onnx")}, "loss": "model"}
    assert "has dropped a sum" in job.train(status=2).log


def test_a_sum_that_was_divided_by_a_traced_length_is_refused(job):
    log = job.tutti("check", EXPORTS / "counted_torchscript.onnx", status=2).stderr
    assert "divided by 2, which is how this exporter writes len(x)" in log


def test_adapters_outside_pefts_wrapper_need_a_key_for_the_other_weights(job):
    names = {"fc.base_layer.weight": (8, 3), "fc.lora_A.a.weight": (8, 3), "head.weight": (3, 3)}
    body = 'a = MatMul(input, "{}") b = MatMul(input, "{}") c = Add(a, b) output = MatMul(c, "{}")'
    model = use(job, make(body.format(*names), names))
    assert "name 'head.weight' in model.freeze or" in job.train(status=2).log
    assert changed(model, job.train("model.train=head")) == {"fc.lora_A.a.weight", "head.weight"}


def with_rows_of_zeros(job, rows, name="words.weight"):
    table = np.random.default_rng(0).normal(size=(256, 3)).astype("f")
    table[rows] = 0
    body = f'e = Gather("{name}", input) output = ReduceSum<keepdims=0>(e, axis)'
    model = make(body, {name: table, "axis": [1]}, "int64[N,T] input")
    model.producer_name = "pytorch"
    use(job, model)
    job.set_data("train", np.arange(32).reshape(16, 2) % 4, np.arange(16) % 3)
    return lambda run: np.flatnonzero((run.tensors()[name] != table).any(1)).tolist()


@pytest.mark.parametrize("rows", [[1], [1, 2]])
def test_a_key_tells_a_padding_idx_from_a_row_that_starts_as_zeros(job, rows):
    moved = with_rows_of_zeros(job, rows)
    assert "set model.padding_idx to {words.weight: 1}" in job.train(status=2).log
    assert moved(job.train("model.padding_idx={words.weight: 1}")) == [0, 2, 3]
    assert moved(job.train("model.padding_idx={words.weight: none}", output="all")) == [0, 1, 2, 3]
    assert moved(job.train("model.padding_idx={words: 3}", output="other")) == [0, 1, 2]
    assert "no embedding is called" in job.train("model.padding_idx={word: 1}", status=2).log


def test_a_row_of_zeros_needs_no_key_if_it_is_the_datas_padding(job):
    (job.folder / "t.txt").write_text("x\tab\ny\ta\nz\tb\n")
    for row, status in ((0, 0), (ord("a"), 2)):
        with_rows_of_zeros(job, [row])
        job.config["data"]["train"] = {"format": "lines", "path": "t.txt"}
        run = job.train(output=f"row{row}", status=status)
        assert ("padding_idx" in run.log) == (status == 2)
    assert not job.run("row0").tensors()["words.weight"][0].any()


def test_a_table_that_is_no_embedding_trains_its_row_of_zeros(job):
    moved = with_rows_of_zeros(job, [1], "relative_bias")
    assert moved(job.train()) == [0, 1, 2, 3]


def test_a_tied_weight_is_frozen_by_either_name(job):
    first, _ = start(job, "language_dynamo", freeze="head")
    np.testing.assert_array_equal(job.train().tensors()["words.weight"], first["words.weight"])


def test_a_key_decides_what_the_file_does_not_tell_from_a_buffer(job):
    _, last = start(job, "buffered_torchscript")
    assert "parameters or buffers: 'mean', 'filters'" in job.train(status=2).log
    assert "parameters or buffers: 'filters'" in job.train("model.freeze=mean", status=2).log
    job.train("model.freeze=[mean, filters]")
    assert_state_dict(job, last)
    trained = job.train("model.freeze=mean", "model.train=filters", output="other").tensors()
    assert not np.array_equal(trained["filters"], last["filters"])


def test_a_buffer_that_differs_in_the_file_of_weights_is_refused(job):
    first, _ = start(job, "buffered_dynamo", weights="given.safetensors")
    save_file(first | {"mean": first["mean"] + 1}, job.folder / "given.safetensors")
    assert "mean: it differs from the ONNX file's" in job.train(status=2).log


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cumulative_unoptimised", "momentum of None or of 0"),
        ("instances_unoptimised", "instance norm with running statistics"),
        ("temperature_dynamo", "from 'factor' and kept only the result"),
        ("unit_scale_dynamo", "optimised the parameter 'factor' away"),
        ("unit_last_dynamo", "optimised the parameter 'factor' away"),
        ("twin_norms_dynamo", "merged the layer of 'first.0.weight'"),
        ("cloned_heads_dynamo", "merged the layer of 'first.0.weight'"),
        ("stacked_norms_dynamo", "merged the layer of 'first.weight'"),
        ("taught_dynamo", "merged the layer of 'teacher.weight'"),
        ("tokens_dynamo", "merged the layer of '0.cls_token'"),
        ("one_group_dynamo", "optimised the parameter 'norm.weight' away"),
        ("response_dynamo", "may have merged it with 'norm."),
        ("transposed_torchscript", "parameters or buffers: 'onnx::ConvTranspose"),
        ("exponent_torchscript", "parameters or buffers: 'onnx::Pow"),
        ("gain_dynamo", "optimised the parameter 'gain.weight' away"),
        ("literal_first_dynamo", "optimised the parameter 'factor' away"),
        ("literal_last_dynamo", "merged 'factor' with a number"),
        ("capped_torchscript", "parameters or buffers"),
        ("blended_dynamo", "merged 'factor' with a value that was computed"),
        ("equalised_torchscript", "parameters or buffers"),
        ("bare_renamed_dynamo", "dropped the parameter 'second.weight' and 1 more"),
        ("bare_merged_dynamo", "dropped the parameter 'decoder.layers.1.multihead_attn.in_proj_w"),
        ("detached_twin_dynamo", "a detach() may have made their gradients differ"),
        ("vq_means_first_dynamo", "a detach() may have made their gradients differ"),
        ("vq_means_last_dynamo", "a detach() may have made their gradients differ"),
        ("vq_mse_last_dynamo", "a detach() may have made their gradients differ"),
        ("advantage_dynamo", "dropped a detach() from the line that calls 'node_mul'"),
        ("frozen_torchscript", "parameters or buffers"),
        ("tied_torchscript", "whether they are tied or are copies"),
        ("tied_unbiased_torchscript", "'first.weight' and 'second.weight' are equal"),
        ("tied_recurrent_torchscript", "whether they are tied or are copies"),
        ("smoothed_dynamo", "dropped label_smoothing=0.1"),
    ],
)
def test_what_cannot_train_as_in_pytorch_is_refused_unless_taken_verbatim(job, name, cause):
    start(job, name)
    assert cause in job.train(status=2).log
    job.train("model.verbatim=true")


def test_a_fresh_batch_norm_whose_name_is_lost_trains_alike(job):
    _, last = start(job, "convolved_torchscript")
    run = job.train()
    assert "put back with default settings" in run.log
    ours = run.tensors()
    for name, tensor in last.items():
        own = name.replace("norm.", "first_batch_norm.").replace("last.", "second_batch_norm.")
        np.testing.assert_allclose(ours[own], tensor, 0, 2e-5, err_msg=name)
    assert "could not load" in job.tutti("export", "run", "-o", "a.safetensors", status=2).stderr


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_weights_with_a_trained_batch_norm_folded_in_do_not_pass_for_the_sources(job, exporter):
    start(job, f"seasoned_{exporter}")
    assert "folded batch norm into 2 layers" in job.train().log
    assert "could not load" in job.tutti("export", "run", "-o", "a.safetensors", status=2).stderr


def test_an_export_replaces_only_an_earlier_one(job):
    use(job, make("output = MatMul(input, w)", {"w": (8, 3)}))
    saved = max(job.train().path.glob("checkpoints/step-*/model.safetensors"))
    for name in (job.config["model"]["onnx"], "train_x.npy", str(saved)):
        before = (job.folder / name).read_bytes()
        assert "name another file" in job.tutti("export", "run", "-o", name, status=2).stderr
        assert (job.folder / name).read_bytes() == before
    for _ in range(2):
        job.tutti("export", "run", "-o", "again.onnx")


def test_equal_tensors_that_any_exporter_merged_train_apart(job):
    body = """a = LayerNormalization(input, ones, zeros) b = Gemm(a, w, zeros) c = Gemm(b, w, zeros)
              d = LayerNormalization(c, ones, zeros) output = MatMul(d, last)"""
    shared = {"ones": np.ones(8, np.float32), "zeros": np.zeros(8, np.float32)}
    use(job, make(body, shared | {"w": (8, 8), "last": (8, 3)}))
    merged = job.train(output="merged")
    body = """a = LayerNormalization(input, g1, b1) b = Gemm(a, w, b2) c = Gemm(b, w, b2)
              d = LayerNormalization(c, g2, b3) output = MatMul(d, last)"""
    apart = {
        name: shared["ones" if "g" in name else "zeros"] for name in ("g1", "g2", "b1", "b2", "b3")
    }
    use(job, make(body, apart | {"w": (8, 8), "last": (8, 3)}))
    assert merged.metrics("loss") == pytest.approx(job.train().metrics("loss"), 1e-5)


@pytest.mark.parametrize("name", ["B", "projection", "attn_bias"])
def test_a_matrix_with_a_name_that_buffers_have_too_needs_a_key(job, name):
    model = make(f"output = MatMul(input, {name})", {name: (8, 3)})
    model.producer_name = "pytorch"
    use(job, model)
    assert f"parameters or buffers: '{name}'" in job.train(status=2).log


def test_the_final_logits_bias_of_transformers_is_a_buffer(job):
    body = 'z = MatMul(input, "fc.weight") output = Add(z, "m.final_logits_bias")'
    model = make(body, {"fc.weight": (8, 3), "m.final_logits_bias": (1, 3)})
    model.producer_name = "pytorch"
    assert changed(use(job, model), job.train()) == {"fc.weight"}


def test_weights_are_exported_as_safetensors_and_other_formats_are_refused(job):
    run = job.train()
    assert_state_dict(job, run.tensors())
    assert "end the name in .onnx" in job.tutti("export", "run", "-o", "a.pt", status=2).stderr


@pytest.mark.parametrize(
    "name", ["twin_norms_unoptimised", "twin_activations_dynamo", "repeating_dynamo"]
)
def test_an_unused_layer_does_not_pass_for_a_merged_one(job, name):
    _, last = start(job, name)
    trained = job.train().tensors()
    for key in last.keys() - {"spare.0.weight", "spare.0.bias"}:
        np.testing.assert_allclose(trained[key], last[key], 0, 2e-5, err_msg=key)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_saturated_logsigmoid_trains_as_in_pytorch(job, exporter):
    _, last = start(job, f"saturated_{exporter}")
    job.train()
    assert_state_dict(job, last)


def use_from_pytorch(job, body, weights, *signature):
    model = make(body, weights, *signature)
    model.producer_name = "pytorch"
    return use(job, model)


def test_fake_quantisation_is_refused_unless_all_before_it_is_frozen(job):
    body = """h = MatMul(input, "a.weight") q = QuantizeLinear(h, step, zero)
              d = DequantizeLinear(q, step, zero) s = Add(h, d) output = MatMul(s, "b.weight")"""
    weights = {"a.weight": (8, 8), "b.weight": (8, 3), "step": np.float32(0.1), "zero": np.int8(0)}
    model = use_from_pytorch(job, body, weights)
    assert "is fake quantisation" in job.train(status=2).log
    assert changed(model, job.train("model.freeze=a")) == {"b.weight"}


def test_pytorchs_global_max_pool_gives_a_tie_to_the_first_place(job):
    body = """c = Conv(input, "a.weight") p = GlobalMaxPool(c) output = Flatten(p)"""
    use_from_pytorch(job, body, {"a.weight": np.zeros((3, 2, 1), "f")}, "float[N,2,4] input")
    x = job.samples(8, (2, 4))[0]
    job.set_data("train", x, np.ones((8, 3), "f"))
    job.config |= {"loss": "mse", "optimizer": {"name": "sgd", "lr": 1.5}}
    job.config["train"] = {"steps": 1, "batch_size": 8}
    trained = job.train().tensors()["a.weight"]
    np.testing.assert_allclose(trained[..., 0], [x[..., 0].mean(0)] * 3, 1e-5)


def test_the_logarithm_of_one_less_a_saturated_sigmoid_is_finite(job):
    body = """z = MatMul(input, "a.weight") big = Constant<value=float {40}>() s = Add(z, big)
              p = Sigmoid(s) one = Constant<value=float {1}>() q = Sub(one, p) output = Log(q)"""
    model = use_from_pytorch(job, body, {"a.weight": (8, 3)})
    x = job.samples(8)[0]
    job.set_data("train", x, np.zeros((8, 3), "f"))
    job.config |= {"loss": "mse", "train": {"steps": 1, "batch_size": 8}}
    logits = x @ onnx.numpy_helper.to_array(model.graph.initializer[0]) + 40
    assert job.train().metrics("loss")[0] == pytest.approx((logits**2).mean(), 1e-5)
