"""Sets a `job` up on one of the tiny Hugging Face models."""

import json
import shutil

import hf_cases as cases
from safetensors.numpy import load_file

VALUES = json.loads((cases.FOLDER / "values.json").read_text())


def tensors_in(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def edit_json(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def use_model(job, name):
    """Returns its folder, which also has the tokenizer."""
    for source in (name, "tokenizer"):
        shutil.copytree(cases.FOLDER / source, job.folder / name, dirs_exist_ok=True)
    job.config["model"] = {"hf": name}
    job.config["optimizer"] = {"name": "sgd", "lr": cases.RATE, "momentum": 0}
    job.config["train"] = {"steps": cases.STEPS, "batch_size": cases.BATCH}
    job.config["data"] = {"shuffle": False}
    return job.folder / name


def use_rows(job, rows, kind="chat", **keys):
    cases.write_rows(job.folder / "rows.jsonl", rows)
    job.config["data"]["train"] = {"format": kind, "path": "rows.jsonl", "cache": "cache"} | keys
    task = "dpo" if kind == "preferences" else "language_model"
    job.config["task"] = {"name": task, "sample_length": 0}


def use_adapter(job):
    shutil.copytree(cases.FOLDER / "adapter", job.folder / "adapter")
    job.config["model"]["weights"] = "adapter"
    return job.folder / "adapter"


def generate(job, model, *flags, prompts=cases.PROMPTS):
    """The new text for each prompt, all in one batch."""
    given = [f"--prompt={prompt}" for prompt in prompts]
    if not any(flag.startswith("--max-tokens") for flag in flags):
        given.append("--max-tokens=24")
    output = job.tutti("generate", model, *given, *flags).stdout
    if len(prompts) == 1:
        return [output.removesuffix("\n")]
    return [json.loads(line)["text"] for line in output.splitlines()]
