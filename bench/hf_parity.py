#!/usr/bin/env python3
"""Published models, against transformers. Run it with a Python that has transformers and PEFT.

Each model takes a step of SGD in both. It prints the two losses, and how far the result that tutti
exports is from transformers' own, as a fraction of the step. It then trains LoRA, and prints the
loss that tutti evaluates beside that of the adapter in PEFT.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from compare import TUTTI, output_of

RATE = 0.01
TEXTS = ["The cat sat on the mat.", "Über 12,000 people came, didn't they?", "No."]
LABELS = [0, 2, 1]
DROPOUTS = ["attn_pdrop", "embd_pdrop", "resid_pdrop", "dropout", "attention_dropout"]
DROPOUTS += ["seq_classif_dropout", "hidden_dropout_prob", "attention_probs_dropout_prob"]
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "CausalLM",
    "distilbert/distilgpt2": "CausalLM",
    "google-bert/bert-base-uncased": "SequenceClassification",
    "distilbert/distilbert-base-uncased": "SequenceClassification",
    "FacebookAI/roberta-base": "SequenceClassification",
    "FacebookAI/xlm-roberta-base": "SequenceClassification",
    "google/vit-base-patch16-224": "ImageClassification",
    "facebook/dinov2-small": "ImageClassification",
}


def prepare(name: str, kind: str, folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data as tutti's source, and as transformers' batch."""
    if kind == "ImageClassification":
        pixels = torch.randn(3, 3, 224, 224, generator=torch.manual_seed(0))
        np.save(folder / "x.npy", pixels.numpy())
        np.save(folder / "y.npy", LABELS)
        source = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}
        return source, {"pixel_values": pixels, "labels": torch.tensor(LABELS)}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if kind == "SequenceClassification":
        (folder / "texts").write_text("".join(map("{}\t{}\n".format, LABELS, TEXTS)))
        batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
        return {"format": "lines", "path": "texts"}, {**batch, "labels": torch.tensor(LABELS)}
    (folder / "texts").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "right"
    batch = tokenizer([t + tokenizer.eos_token for t in TEXTS], padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    return {"format": "documents", "path": "texts", "cache": "cache"}, {**batch, "labels": labels}


def compare_model(name: str, kind: str, folder: Path) -> None:
    source, batch = prepare(name, kind, folder)
    own = transformers.AutoConfig.from_pretrained(name).to_dict()
    model: dict[str, Any] = {"hf": name, "config": {key: 0 for key in DROPOUTS if key in own}}
    config = {"model": model, "data": {"train": source, "eval": source}, "log": {"every": 1}}
    config |= {"optimizer": {"name": "sgd", "momentum": 0}, "train": {"steps": 1}}
    if kind == "CausalLM":
        config["task"] = {"name": "language_model", "sample_length": 0}
    else:
        model["head"] = {"outputs": 3}
    (folder / "job.yaml").write_text(json.dumps(config))

    def train(run: str, *settings: str) -> list[float]:
        output_of([TUTTI, "train", folder / "job.yaml", f"output={folder / run}", *settings], {})
        return [json.loads(line)["loss"] for line in (folder / run / "metrics.jsonl").open()]

    def load(path: str | Path, **options: Any) -> Any:
        auto = getattr(transformers, f"AutoModelFor{kind}")
        return auto.from_pretrained(path, dtype=torch.float32, **options)

    train("start", "optimizer.lr=0")
    ours = train("step", f"optimizer.lr={RATE}")[0]
    theirs, stepped = load(folder / "start/model"), load(folder / "step/model")
    loss = theirs(**batch).loss
    loss.backward()
    error = step = 0.0
    for before, after in zip(theirs.parameters(), stepped.parameters(), strict=True):
        move = 0 * before if before.grad is None else RATE * before.grad
        error += (before - move - after).square().sum().item()
        step += move.square().sum().item()

    tuned = train("lora", "optimizer.lr=0.05", "train.steps=2", "model.lora.rank=4")[-1]
    head = {} if kind == "CausalLM" else {"num_labels": 3, "ignore_mismatched_sizes": True}
    adapted = peft.PeftModel.from_pretrained(load(name, **head), folder / "lora/adapter")
    print(f"| {name} | {ours:.5f} | {loss.item():.5f} | {(error / step) ** 0.5:.0e} ", end="")
    print(f"| {tuned:.5f} | {adapted(**batch).loss.item():.5f} |", end=" ")
    if kind == "CausalLM":
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "step/model")
        ids = tokenizer(TEXTS[0], return_tensors="pt").input_ids
        new = stepped.generate(ids, max_new_tokens=40, do_sample=False)[0, ids.shape[1] :]
        text = output_of(
            [TUTTI, "generate", folder / "step", "--prompt", TEXTS[0], "--max-tokens=40"], {}
        )
        print("same text:", text == tokenizer.decode(new, skip_special_tokens=True) + "\n", end="")
    print(flush=True)


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name, kind in MODELS.items():
        if len(sys.argv) > 1 and not any(part in name for part in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            compare_model(name, kind, Path(folder))


if __name__ == "__main__":
    main()
