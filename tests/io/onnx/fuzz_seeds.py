"""Writes the models of the importer's tests into a folder, for the fuzzer to start from."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "jobs"))

from onnx_models import BAD, BAKED, MLP, make
from test_operators import CASES, parse_case

models = [parse_case(*case) for case in CASES.values()]
models += [make(MLP), *(model for cause, model in BAD.items() if "loops" not in cause)]
models += [make(body, weights(2), "float[2,8] input") for body, weights in BAKED.values()]
for number, model in enumerate(models):
    content = model if isinstance(model, bytes) else model.SerializeToString()
    (Path(sys.argv[1]) / f"seed-{number}").write_bytes(content)
