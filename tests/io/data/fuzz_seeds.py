"""Writes a few small files of each format into a folder, for the fuzzer to start from."""

import gzip
import io
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "jobs"))

import numpy as np
from data_files import encoded, idx, photo, record, tar
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def tokenizer_files():
    pieces = Tokenizer(models.WordPiece({"[UNK]": 0, "ab": 1, "##ab": 2}))
    pieces.normalizer = normalizers.BertNormalizer()
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pieces.post_processor = processors.TemplateProcessing("$A S", "$A S $B:1", [("S", 1)])
    pieces.add_special_tokens(["[PAD]"])
    pairs = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2, "abab": 3}, [("a", "b"), ("ab", "ab")]))
    steps = [pre_tokenizers.Split(" ", "isolated"), pre_tokenizers.ByteLevel()]
    pairs.pre_tokenizer = pre_tokenizers.Sequence(steps)
    pairs.post_processor = processors.RobertaProcessing(("a", 0), ("b", 1))
    return [tokenizer.to_str().encode() for tokenizer in (pieces, pairs)]


exif = Image.Exif()
exif[0x0112] = 6
small = photo(19, 26)
images = [encoded(small.convert(mode), exif=exif) for mode in ("1", "L", "P", "RGBA")]
images += [encoded(np.eye(5, dtype=np.uint16))]
images += [encoded(small.convert(mode), "JPEG", exif=exif) for mode in ("L", "RGB", "CMYK")]
images += [encoded(photo(70, 90), "JPEG", progressive=True, quality=10)]
tables = [b'a,t,y\n1.5,"x, ""y""\nz",p\n,w,q\n', b"Title\r\n\r\na;t;y\r\n0,5;u;1\r\n2;v;0\r\n"]
array = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
FILES = [
    tables,
    tables,
    [b"+1 qid:1 1:0.5 7:-2 # note\n-1 3:1e3\n"],
    [record(images[0], 1) + record(images[5], 0, 0xCED7230A), record(images[0], [1, 2.5])],
    [b"0\t0\n1\t8\n"],
    [tar([("a.png", images[0]), ("a.cls", b"1"), ("x" * 120 + ".jpg", images[5])])[:6144]],
    images,
    images,
    [saved(np.save, array), saved(np.save, array.astype(">f4", order="F"))],
    [saved(np.savez, x=array), saved(np.savez_compressed, x=array)],
    [idx(array), gzip.compress(idx(array))],
    [b"a\tone\r\nb\ttwo\n"],
    tokenizer_files(),
]
for trial, contents in enumerate(FILES):
    for number, content in enumerate(contents):
        (Path(sys.argv[1]) / f"seed-{trial}-{number}").write_bytes(bytes([trial]) + content)
