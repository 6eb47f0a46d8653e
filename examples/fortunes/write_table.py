"""Downloads MiniLM with its tokenizer, and writes fortunes and their topics as a CSV file.

apt install fortunes && pip install huggingface-hub
python examples/fortunes/write_table.py
"""

import csv
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

MODEL = "Xenova/all-MiniLM-L6-v2"
FORTUNES = Path("/usr/share/games/fortunes")
TOPICS = ["computers", "food", "law", "politics", "science", "sports", "startrek", "education"]
DATA = Path(__file__).parent / "data"


def main() -> None:
    DATA.mkdir(exist_ok=True)
    shutil.copyfile(hf_hub_download(MODEL, "onnx/model.onnx"), DATA / "minilm.onnx")
    shutil.copyfile(hf_hub_download(MODEL, "tokenizer.json"), DATA / "tokenizer.json")
    topics = {
        text.strip(): topic
        for topic in TOPICS
        for text in (FORTUNES / topic).read_text(encoding="utf-8").split("\n%\n")
        if text.strip()
    }
    with (DATA / "fortunes.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("fortune", "topic"), *topics.items()])


if __name__ == "__main__":
    main()
