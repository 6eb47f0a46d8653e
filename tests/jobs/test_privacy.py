"""What people pass on holds no samples and no secrets, and what they have hidden stays hidden."""

import base64
import stat
import uuid
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import make, use
from PIL import Image

SECRET = "made-up-marker"


def mode_of(file):
    return stat.S_IMODE(file.stat().st_mode)


def test_training_images_are_shown_only_if_asked_for(job):
    for name in "abc":
        (job.folder / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (8, 8), "pink").save(job.folder / "photos" / name / "0.png")
    job.config["data"]["train"] = {"format": "image_folder", "path": "photos"}
    run = job.train()
    assert not [file for file, content in run.files().items() if b"\x89PNG" in content]
    asked = job.train("log.inputs=true", output="asked")
    (asked.path / "samples").rename(run.path / "samples")  # As release 0.1 left them.
    job.tutti("report", "run", "-o", "report.html")
    assert "data:image" not in (job.folder / "report.html").read_text()


@pytest.mark.parametrize(
    "secret",
    [
        {"slurm": {"setup": [f"export KEY={SECRET}"]}},
        {"slurm": {"options": [f"--export=ALL,KEY={SECRET}"]}},
        {"launch": {"mpirun_options": ["-x", f"KEY={SECRET}"]}},
        {"launch": {"remote_shell": ["sshpass", "-p", SECRET, "ssh"]}},
    ],
)
def test_secrets_reach_only_the_owners_own_files(job, secret):
    job.config |= secret | {"sweep": {"grid": {"seed": [1]}}}
    job.start(job.command("launch")).finish()
    job.start(job.command("sweep", "output=sweep")).finish()
    job.tutti("report", "run", "sweep", "-o", "run/report.html")
    job.tutti("report", "run", "sweep", "-o", "run/report.csv")
    files = job.run().files() | job.run("sweep").files()
    holders = [file for file, content in files.items() if SECRET.encode() in content]
    assert {file.name for file in holders} - {"mpirun.log"} == {"launch.yaml", "trial-0.yaml"}
    assert {mode_of(file) for file in holders} == {0o600}


def test_files_that_are_written_again_keep_their_permissions(job, evaluation):
    run = job.train()
    commands = [("report", "run", "-o", "run/report.html"), ("export", "run", "-o", "run/own.onnx")]
    for command in commands:
        job.tutti(*command)
    files = [file for file in run.path.iterdir() if file.is_file()]
    for file in files:
        file.chmod(0o640)
    job.train("train.epochs=3")
    for command in commands:
        job.tutti(*command)
    assert {file.name: mode_of(file) for file in files} == {file.name: 0o640 for file in files}


@pytest.mark.parametrize("column", ["name", "api_key", "IBAN", "Password"])
def test_names_and_secrets_do_not_become_a_models_categories(job, column):
    rows = [f"{'abcdefghij'[i % 10] * 5},{i},{i % 3}" for i in range(60)]
    (job.folder / "t.csv").write_text("\n".join([f"{column},size,kind", *rows]))
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "target": "kind"}
    assert column in job.train(status=2).log


PEOPLE = ["Maria Lopez", "Wei Chen", "Tamsin Okafor"]


def use_column(job, column, cells):
    rows = [f'"{cell}",{i % 7},{i % 3}' for i, cell in enumerate(cells)]
    (job.folder / "t.csv").write_text("\n".join([f"{column},size,kind", *rows]))
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "target": "kind"}


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("who", PEOPLE * 20),
        ("who", ["Lopez, Maria", "Chen, Wei", "Okafor, Tamsin"] * 20),
        ("who", ["Dr. Lopez", "Dr. Chen", "Dr. Okafor"] * 20),
        ("who", ["Tamsin Okafor"] * 1100 + PEOPLE),
        ("surname", ["Lopez", "Chen", "Okafor"] * 20),
        *[
            (column, [letter * 5 for letter in "abcdefghij"] * 6)
            for column in ("owner", "cardholder", "next_of_kin")
        ],
        *[(column, ["tokafor", "wchen", "mlopez"] * 20) for column in ("user", "approved_by")],
        ("device", [uuid.uuid5(uuid.NAMESPACE_DNS, name) for name in PEOPLE] * 20),
        ("device", ["unknown"] * 1100 + [uuid.uuid5(uuid.NAMESPACE_DNS, "late")]),
        ("paid_with", [f"4111-1111-{1000 + i}-1234" for i in range(3)] * 20),
        ("paid_to", ["DE89 3704 0044 0532 0130 00", "GB29NWBK60161331926819"] * 20),
        ("contact", [f"555-10{i}-1234" for i in range(3)] * 20),
        ("account_number", [f"AC-{100000 + i}" for i in range(3)] * 20),
        ("PolicyNo", [f"P{70000 + i}" for i in range(3)] * 20),
        *[(column, [f"CQZ{i}" for i in range(9)] * 6) for column in ("cust_id", "SubjectID")],
        ("patient_names", ["Okafor", "Nkosi", "Zhou"] * 20),
        ("plate", [f"AB1{i} CDE" for i in range(9)] * 6),
        ("名前", [f"{name}田" for name in "甲乙丙丁戊己庚辛壬"] * 6),
        ("passwords", ["hunter", "letmein", "qwerty"] * 20),
        ("stored", [f"$2b$12${letter * 20}" for letter in "ab"] * 20),
        ("file", [f"scans/okafor_{i}.dcm" for i in range(3)] * 20),
        ("site", ["none", "www.example.org/okafor"] * 20),
        ("from", ["none", "zoë@müller.example"] * 20),
        ("from", ["fe80::b", "fe80::c"] * 20),
        ("call", ["+44 7700 900100", "+44 7700 900101"] * 20),
        (
            "note",
            [f"患者{name}昨天因为胸口疼痛住院了" for name in "甲乙丙丁戊己庚辛壬癸子丑寅"] * 4,
        ),
        ("customer_id_x", ["KQZ17", "KQZ18", "KQZ19"] * 20),
        ("password_1", ["hunter", "letmein", "qwerty"] * 20),
        ("booked", [f"{name} ({i})" for i, name in enumerate(PEOPLE)] * 20),
        *[(name, [f"cool_cat{i}" for i in range(9)] * 6) for name in ("lname", "host", "subject")],
        ("home", [f"POINT 51.50123{i};-0.141234" for i in range(3)] * 20),
        ("nameDest", [f"C123100681{i}" for i in range(9)] * 6),
        ("nino", [f"QQ12345{i}C" for i in range(9)] * 6),
        ("area", [f"SW1A {i}AA" for i in range(9)] * 6),
    ],
    ids=range(40),
)
def test_people_and_uuids_are_no_categories_though_they_repeat(job, column, cells):
    use_column(job, column, cells)
    assert f"column '{column}' holds identifiers" in job.train(status=2).log
    run = job.train(f"data.train.drop={column}")
    secret = str(cells[-1]).lower().encode()
    assert not [file for file, content in run.files().items() if secret in content.lower()]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("city", ["New York", "San Jose", "Charlotte", "Santa Maria", "Victoria"]),
        ("station", [f"USW0009470{i}" for i in range(9)]),
        ("owner", ["First Owner", "Second Owner", "Third Owner"]),
        ("title", ["Mr", "Mrs", "Miss", "Dr"]),
        ("origin", ["MIA", "JFK", "ANA", "EVA"]),
        ("airline", ["ANA", "JAL", "EVA Air"]),
        ("county", ["Jefferson", "Douglas", "Henry", "Scott"]),
        ("credit_card", ["Visa", "Amex", "Discover"]),
        ("app_version", ["1.2.3.4", "1.2.3.5", "2.0.0.1"]),
        ("aspect_ratio", ["16:9", "4:3", "16:10"]),
        ("store_id", [f"CA_{i}" for i in range(9)]),
        ("plate", [f"P{i}" for i in range(24)]),
        ("unit", ["km/h", "m/s", "Yes/No", "w/o"]),
        *[(name, [c * 5 for c in "abcdefghi"]) for name in ("product_name", "crop_name")],
    ],
    ids=range(15),
)
def test_places_and_kinds_stay_categories(job, column, cells):
    use_column(job, column, cells * 12)
    job.train()


@pytest.mark.parametrize("kinds", [3, 40])
def test_a_column_of_vectors_is_refused_as_that(job, kinds):
    use_column(job, "embedding", [[i % kinds / 7, i % kinds / 3] for i in range(40)])
    assert "column 'embedding' holds lists of numbers" in job.train(status=2).log


def test_an_exporters_stack_traces_reach_no_file_of_the_run(job):
    trace = f'File "/home/{SECRET}/net.py", line 7, in forward\n    return self.fc(x)'
    body = """z = MatMul(input, w) output = If(yes) <
                then_branch = a () => (float[N,3] p) { p = Tanh(z) },
                else_branch = b () => (float[N,3] q) { q = Relu(z) }>"""
    model = make(body, {"w": (8, 3), "yes": np.bool_(True)})
    model.graph.doc_string = f"converted from /home/{SECRET}/saved_model"
    for node in (model.graph.node[0], model.graph.node[1].attribute[0].g.node[0]):
        node.doc_string = trace
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    use(job, model)
    run = job.train()
    assert not [file for file, content in run.files().items() if SECRET.encode() in content]
    onnx.checker.check_model(run.path / "model.onnx", full_check=True)


def test_what_a_stack_trace_told_of_no_grad_outlasts_it(job):
    model = onnx.load(Path(__file__).parent / "exports/buffered_dynamo.onnx")
    trace = f'File "<eval_with_key>.3", line 5\n    {SECRET} = torch.ops.aten.linear.default(x)'
    model.graph.node[-1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    use(job, model)
    job.set_data("train", job.samples(16, (4,))[0], np.arange(16) % 4)
    run = job.train("model.train=head")
    assert SECRET.encode() not in (run.path / "model.onnx").read_bytes()
    log = job.train("model.onnx=run/model.onnx", output="again", status=2).log
    assert "only under torch.no_grad" in log


@pytest.mark.parametrize("form", ["{}", "Bearer {}", "eyJhbGciOiJIUzI1NiJ9.{}.x", "sk_live_{}"])
@pytest.mark.parametrize("encode", [base64.urlsafe_b64encode, base64.b32encode])
def test_random_tokens_are_no_categories_though_they_repeat(job, form, encode):
    draw = np.random.default_rng(0)
    use_column(job, "v", [form.format(encode(draw.bytes(30)).decode()) for _ in range(10)] * 6)
    assert "holds identifiers" in job.train(status=2).log


@pytest.mark.parametrize(("column", "size"), [("v", 12), ("token", 9)])
def test_short_random_tokens_are_no_categories_either(job, column, size):
    draw = np.random.default_rng(0)
    use_column(job, column, [base64.b64encode(draw.bytes(size)).decode() for _ in range(20)] * 3)
    assert "holds identifiers" in job.train(status=2).log


def test_long_names_of_products_are_categories(job):
    names = ["SamsungGalaxyS21Ultra5G", "Standard_NC24ads_A100_v4", "ThinkPadX1CarbonGen11"]
    use_column(job, "v", [*names, "NoIntentToBuyInTheNextYear", "HasToBeDoneByTheEndOfDay"] * 20)
    job.train()


@pytest.mark.parametrize(
    "form",
    [
        "Elm Street {}, Leeds",
        "{} Oak Ave",
        "Lindenweg {}",
        "3c:22:fb:1a:00:{}",
        "User=sa;Password=a{}",
        "@ann_{}",
        "Lives with her son, has had a fever for {} days",
    ],
)
def test_addresses_and_connection_strings_are_no_categories(job, form):
    use_column(job, "location", [form.format(10 + i) for i in range(20)] * 3)
    assert "holds identifiers" in job.train(status=2).log
