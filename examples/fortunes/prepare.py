"""Downloads MiniLM as ONNX, and turns Debian's fortunes into token ids labelled by their topic.

apt install fortunes && pip install numpy "tokenizers<1"
python examples/fortunes/prepare.py
"""

import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
FORTUNES = Path("/usr/share/games/fortunes")
TOPICS = ["computers", "food", "law", "politics", "science", "sports", "startrek", "education"]
LENGTH = 48
DATA = Path(__file__).parent / "data"


def main() -> None:
    DATA.mkdir(exist_ok=True)
    shutil.copyfile(hf_hub_download(MODEL, "onnx/model.onnx"), DATA / "minilm.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding(length=LENGTH)

    labelled = {
        text.strip(): label
        for label, topic in enumerate(TOPICS)
        for text in (FORTUNES / topic).read_text(encoding="utf-8").split("\n%\n")
        if text.strip()
    }
    encodings = tokenizer.encode_batch(list(labelled))
    fields = {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
        "token_type_ids": [encoding.type_ids for encoding in encodings],
        "labels": list(labelled.values()),
    }
    order = np.random.default_rng(0).permutation(len(labelled))
    for split, rows in (("eval", order[: len(order) // 5]), ("train", order[len(order) // 5 :])):
        for name, values in fields.items():
            np.save(DATA / f"{split}_{name}.npy", np.array(values, np.int64)[rows])
        print(f"{split}: {len(rows)} fortunes")


if __name__ == "__main__":
    main()
