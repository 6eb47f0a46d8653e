"""ONNX files that are large, moved, changed or bad, and `tutti infer`."""

import json
import shutil
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper
from onnx_models import BAD, MLP, assert_export_gives_logged_loss, external, make, use

pytestmark = pytest.mark.usefixtures("evaluation")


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


def test_a_weight_that_outgrows_float16_is_not_exported_as_infinity(job):
    weights = {"w": np.zeros((8, 3), np.float16)}
    ports = "float16[N,8] input", "float16[N,3] output"
    use(job, make("output = MatMul(input, w)", weights, *ports))
    assert (
        "too large for the file's float16"
        in job.train("optimizer.lr=1e7", "train.steps=1", status=None).log
    )
    assert not (job.folder / "run/model.onnx").exists()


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


def test_infer_keeps_to_the_length_that_the_export_holds_for(job):
    model = make("output = Relu(input)", {}, "float[N,T] input", "float[N,T] output")
    record = {"version": 1, "largest": {"input": [0, 4]}}
    model.metadata_props.add(key="tutti.module", value=json.dumps(record))
    onnx.save(model, job.folder / "net.onnx")
    for length, status in ((4, 0), (5, 2)):
        np.save(job.folder / "x.npy", np.ones((2, length), "f"))
        log = job.tutti("infer", "net.onnx", "x.npy", "-o", "out", status=status).stderr
        assert ("sizes up to 4" in log) == (status == 2)
