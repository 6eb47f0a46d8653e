"""Token ids, against the packages that models are published with."""

import csv
import json
import random
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
from data_files import PROBE, load, refusal, write
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from tokenizers.implementations import BertWordPieceTokenizer

HARD = [
    "Héllo, wörld! Ça va? Ångström's naïve café costs 3,50 € — or £2.99…",
    "e\u0301 combining, ﬁne ligature, İstanbul, ΟΔΥΣΣΕΥΣ, STRAßE, Ǆ",
    "Emoji 😀🎉, a family 👨‍👩‍👧‍👦, a flag 🇯🇵, a thumb 👍🏽 and a heart ❤️.",
    "東京は日本の首都です。한국어 문장. Привет, мир! مرحبا بالعالم हिन्दी ไทย",
    "tabs\tand\n\nnew lines,   spaces\u00a0and\u2003others\u200b\u00ad\x07\x0b\x85 end",
    "I'll say it's 12345 they'VE don't $5+3=8 ^_^ ~`|",
    "special [CLS] tokens [MASK]. <|endoftext|>more  <mask> </s> <|im_start|>x",
    "x" * 150 + " " + "supercalifragilistic" * 3,
]


def fortunes(count):
    files = [Path("/usr/share/games/fortunes", name) for name in ("computers", "literature")]
    if not files[0].exists():
        pytest.skip("it needs Debian's package fortunes")
    texts = [text.strip() for file in files for text in file.read_text().split("\n%\n")]
    return [text for text in texts if text][:count]


def scrambled(count):
    """Seeded mixtures of the hard texts' characters."""
    draw = random.Random(0)
    letters = "".join(HARD[:-1])
    return [f"a{''.join(draw.choices(letters, k=40))}z" for _ in range(count)]


def published(model, file="tokenizer.json"):
    try:
        return huggingface_hub.hf_hub_download(model, file)
    except (OSError, huggingface_hub.errors.EntryNotFoundError) as problem:
        pytest.skip(f"{model} cannot be downloaded: {problem}")


def table(folder, rows, **keys):
    names = ["first", "second"][: len(rows[0])]
    with (folder / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([names, *rows])
    return {"format": "csv", "path": "t.csv", "text": names} | keys


def assert_same_as_the_package(folder, file, rows, length):
    ours = load(folder, table(folder, rows, tokenizer=str(file), buckets=[length]))
    judge = Tokenizer.from_file(str(file))
    judge.enable_truncation(**(judge.truncation or {}) | {"max_length": length})
    ends = map(judge.token_to_id, ["[PAD]", "<pad>", "<|endoftext|>", "</s>"])
    padding = judge.padding or {"pad_id": next((end for end in ends if end is not None), 0)}
    judge.enable_padding(**padding | {"length": length})
    for i, row in enumerate(rows):
        theirs = judge.encode(*row)
        assert ours["input_ids"][i].tolist() == theirs.ids, row
        assert ours["attention_mask"][i].tolist() == theirs.attention_mask
        assert ours["token_type_ids"][i].tolist() == theirs.type_ids


@pytest.mark.parametrize(
    "model",
    [
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-cased",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-t5/t5-small",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_published_tokenizers(tmp_path, model):
    texts = HARD + fortunes(1200) + scrambled(300)
    # Alone, since the package does not read the tokenizer_config.json that may lie beside it.
    file = tmp_path / "tokenizer.json"
    file.symlink_to(published(model))
    assert_same_as_the_package(tmp_path, file, [[text] for text in texts], 256)
    pairs = list(zip(texts[:200], texts[200:400], strict=True))
    assert_same_as_the_package(tmp_path, file, pairs, 48)


@pytest.mark.parametrize("kind", ["WordPiece", "BPE"])
def test_tokenizers_trained_here(tmp_path, kind):
    texts = HARD + fortunes(300)
    if kind == "BPE":
        tokenizer = Tokenizer(models.BPE(ignore_merges=True))
        tokenizer.normalizer = normalizers.NFC()
        words = Regex(r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Split(words, "isolated"), pre_tokenizers.ByteLevel(use_regex=False)]
        )
        trainer = trainers.BpeTrainer(vocab_size=900)
    else:
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        steps = [normalizers.NFKD(), normalizers.Lowercase(), normalizers.StripAccents()]
        tokenizer.normalizer = normalizers.Sequence(steps)
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        trainer = trainers.WordPieceTrainer(vocab_size=900, special_tokens=["[UNK]"])
    tokenizer.train_from_iterator(texts[2:], trainer)
    tokenizer.save(str(tmp_path / "t.json"))
    assert_same_as_the_package(tmp_path, tmp_path / "t.json", [[text] for text in texts], 128)


def trained(model, trainer, normalizer=None, pre_tokenizer=None, has_bytes=False):
    tokenizer = Tokenizer(model)
    if normalizer:
        tokenizer.normalizer = normalizer
    if pre_tokenizer:
        tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(HARD[4:6] + fortunes(60), trainer)
    content = json.loads(tokenizer.to_str())
    if has_bytes:
        spelt, vocabulary = [f"<0x{byte:02X}>" for byte in range(256)], content["model"]["vocab"]
        if isinstance(vocabulary, list):
            vocabulary += [[token, 0] for token in spelt]
        else:
            vocabulary |= {token: i for i, token in enumerate(spelt, len(vocabulary))}
        content["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(content))


def pairs_of_bytes(**keys):
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=["<unk>", "</s>"], **keys)
    return models.BPE(unk_token="<unk>", fuse_unk=not keys, **keys), trainer


def unigram():
    specials = {"special_tokens": ["<unk>", "</s>"], "unk_token": "<unk>"}
    return models.Unigram(), trainers.UnigramTrainer(vocab_size=300, **specials)


def whole_words(pre_tokenizer, normalizer=None):
    trainer = trainers.WordLevelTrainer(special_tokens=["<unk>"])
    return trained(models.WordLevel(unk_token="<unk>"), trainer, normalizer, pre_tokenizer)


LLAMA = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
CLEANING = [normalizers.Nmt(), normalizers.Replace(Regex(" {2,}"), " "), normalizers.Strip()]
KINDS = {
    "llama 2": lambda: trained(*pairs_of_bytes(), LLAMA, has_bytes=True),
    "mistral": lambda: trained(
        *pairs_of_bytes(), None, pre_tokenizers.Metaspace("▁", "first", False), has_bytes=True
    ),
    "stripped first": lambda: trained(
        *pairs_of_bytes(), normalizers.Strip(), pre_tokenizers.Metaspace("▁", "first")
    ),
    "split first": lambda: trained(
        *pairs_of_bytes(),
        None,
        pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace("▁", "first")]
        ),
    ),
    "fused unknowns": lambda: trained(*pairs_of_bytes(), None, pre_tokenizers.Metaspace()),
    "affixes": lambda: trained(
        *pairs_of_bytes(continuing_subword_prefix="##", end_of_word_suffix="</w>"),
        pre_tokenizer=pre_tokenizers.Whitespace(),
    ),
    "unigram": lambda: trained(
        *unigram(), normalizers.Sequence(CLEANING), pre_tokenizers.Metaspace()
    ),
    "unigram with bytes": lambda: trained(*unigram(), LLAMA, has_bytes=True),
    "delimiter": lambda: whole_words(pre_tokenizers.CharDelimiterSplit(" ")),
    **{
        way: lambda way=way: whole_words(pre_tokenizers.Split(Regex(r"[ ,.e]"), way))
        for way in ("merged_with_previous", "merged_with_next", "contiguous")
    },
    "punctuation": lambda: whole_words(
        pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Punctuation()])
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_normalizer_and_pre_tokenizer(tmp_path, kind):
    tokenizer = KINDS[kind]()
    tokenizer.add_tokens([AddedToken("the", single_word=True, normalized=False)])
    tokenizer.save(str(tmp_path / "t.json"))
    texts = HARD + fortunes(120) + scrambled(60)
    assert_same_as_the_package(tmp_path, tmp_path / "t.json", [[text] for text in texts], 200)


@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
def test_the_files_own_truncation_and_padding(tmp_path, strategy):
    tokenizer = whole_words(pre_tokenizers.Whitespace())
    tokenizer.enable_truncation(12, strategy=strategy, direction="left")
    tokenizer.enable_padding(direction="left", pad_id=5, pad_type_id=1, length=12)
    tokenizer.save(str(tmp_path / "t.json"))
    rows = [("it is a kind of", "the"), ("to be or not to be a", "it is what it is in the end")]
    ours = load(tmp_path, table(tmp_path, rows, tokenizer="t.json"))
    for i, row in enumerate(rows):
        theirs = tokenizer.encode(*row)
        assert ours["input_ids"][i].tolist() == theirs.ids
        assert ours["token_type_ids"][i].tolist() == theirs.type_ids


# What transformers' AutoTokenizer gives under each config, with `truncation=True`.
CONFIGURED = [
    ({}, [2, 5, 1, 3, 6, 7, 3]),
    ({"model_max_length": 4}, [2, 5, 1, 3]),
    ({"max_len": 4}, [2, 5, 1, 3]),
    ({"model_max_length": 4, "truncation_side": "left"}, [2, 6, 7, 3]),
    ({"model_max_length": 1e30, "split_special_tokens": True}, [2, 5, 1, 8, 1, 9, 6, 7, 3]),
    ({"do_lower_case": True}, [2, 5, 6, 3, 6, 7, 3]),
    ({"do_lower_case": True, "tokenizer_class": "PreTrainedTokenizerFast"}, [2, 5, 1, 3, 6, 7, 3]),
    ({"additional_special_tokens": ["B", "c"]}, [2, 5, 10, 3, 6, 7, 3]),
    ({"added_tokens_decoder": {"10": {"content": "b c"}}}, [2, 5, 1, 3, 10, 3]),
]


def write_configured(folder, keys):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c", "[", "]"]
    tokenizer = BertWordPieceTokenizer({word: i for i, word in enumerate(words)}, lowercase=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    usual = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | keys))


@pytest.mark.parametrize(("keys", "ids"), CONFIGURED)
def test_the_config_beside_a_tokenizer_comes_before_it(tmp_path, keys, ids):
    write_configured(tmp_path, keys)
    ours = load(tmp_path, table(tmp_path, [["a B [SEP] b c"]], tokenizer="tokenizer.json"))
    assert ours["input_ids"][ours["attention_mask"] == 1].tolist() == ids


@pytest.mark.parametrize(
    ("keys", "types"),
    [
        ({}, 1),
        ({"model_input_names": ["input_ids"]}, 0),
        ({"tokenizer_class": "TokenizersBackend"}, 0),
    ],
)
def test_a_pair_has_types_only_if_the_config_gives_those(tmp_path, keys, types):
    write_configured(tmp_path, keys)
    ours = load(tmp_path, table(tmp_path, [["a", "b"]], tokenizer="tokenizer.json"))
    assert ours["token_type_ids"].max() == types


@pytest.mark.parametrize(
    ("name", "keys", "config", "ids"),
    [
        ("added_tokens", {"b c": 10}, {}, [2, 5, 1, 3, 10, 3]),
        ("added_tokens", {"b c": 10}, {"added_tokens_decoder": {}}, [2, 5, 1, 3, 6, 7, 3]),
        ("special_tokens_map", {"additional_special_tokens": ["B"]}, {}, [2, 5, 10, 3, 6, 7, 3]),
    ],
)
def test_the_files_of_older_versions_add_their_tokens(tmp_path, name, keys, config, ids):
    write_configured(tmp_path, config)
    (tmp_path / f"{name}.json").write_text(json.dumps(keys))
    ours = load(tmp_path, table(tmp_path, [["a B [SEP] b c"]], tokenizer="tokenizer.json"))
    assert ours["input_ids"][ours["attention_mask"] == 1].tolist() == ids


@pytest.mark.parametrize("adds", [False, True])
def test_the_config_says_whether_metaspace_marks_the_first_word(tmp_path, adds):
    tokenizer = Tokenizer(models.Unigram([("?", 0), ("a", -1), ("▁a", -1), ("<pad>", 0)], 0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never" if adds else "always")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"add_prefix_space": adds}))
    ours = load(tmp_path, table(tmp_path, [["a a"]], tokenizer="tokenizer.json"))
    assert ours["input_ids"][ours["attention_mask"] == 1].tolist() == [2 if adds else 1, 2]


@pytest.mark.parametrize("kind", ["llama 2", "mistral"])
@pytest.mark.parametrize(("keys", "scheme"), [({}, "first"), ({"legacy": True}, "always")])
def test_llamas_class_marks_words_as_its_legacy_says(tmp_path, kind, keys, scheme):
    tokenizer = KINDS[kind]()
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": "LlamaTokenizer", "pad_token": "<|end|>"} | keys
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    # As transformers 5 builds it.
    tokenizer.normalizer = normalizers.Sequence([])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace("▁", scheme, False)
    text = " the cat<|end|>the dog"
    ours = load(tmp_path, table(tmp_path, [[text]], tokenizer="tokenizer.json"))
    assert ours["input_ids"][ours["attention_mask"] == 1].tolist() == tokenizer.encode(text).ids


@pytest.mark.parametrize("kind", ["llama 2", "mistral", "unigram"])
@pytest.mark.parametrize("blank", [" . \n", " ", ""], ids=["full stops", "one line", "no blanks"])
def test_a_long_text_is_tokenized_in_pieces_as_it_would_be_whole(tmp_path, kind, blank):
    tokenizer = KINDS[kind]()
    tokenizer.save(str(tmp_path / "t.json"))
    text = blank.join(" ".join(fortunes(1200)).split())[:150_000]
    write(tmp_path / "book.txt", text)
    source = {"format": "text", "path": "book.txt", "tokenizer": "t.json", "sequence_length": 64}
    ours = load(tmp_path, source)["input"].ravel()
    np.testing.assert_array_equal(ours, tokenizer.encode(text).ids[: len(ours)])


def test_a_text_of_blanks_alone_keeps_them(tmp_path):
    KINDS["llama 2"]().save(str(tmp_path / "t.json"))
    rows = [[" ", "a"], ["b", " \t "], ["", "c"]]
    assert_same_as_the_package(tmp_path, tmp_path / "t.json", rows, 16)


EXPRESSIONS = r"^ $ ^\w \s+$ . (?m)a. \h [\H] \v \w+ [^\w\s] \W \b \B. [[:punct:]] a* (?=[A-Z]) \\w"


@pytest.mark.parametrize("expression", EXPRESSIONS.split())
def test_a_regular_expression_means_what_it_does_to_the_package(tmp_path, expression):
    rows = [[text] for text in [*HARD, "a1 g\r\nb\rc\x85d\u2028e\x0bf$+²\u200d٣ a\n\\w\n"]]
    pattern, whole = Regex(expression), pre_tokenizers.ByteLevel(False, use_regex=False)
    ways = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
    if expression not in ("^", r"\b", "a*", "(?=[A-Z])"):  # The package cannot insert at the start.
        ways.append("replaced")
    for way in ways:
        # Each word's first byte has a token of its own, so the ids show every cut.
        letters = [mark + letter for mark in ("", "##") for letter in whole.alphabet()]
        vocabulary = {token: i for i, token in enumerate(["<pad>", *letters])}
        tokenizer = Tokenizer(models.BPE(vocabulary, [], continuing_subword_prefix="##"))
        steps = [] if way == "replaced" else [pre_tokenizers.Split(pattern, way)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, whole])
        if way == "replaced":
            tokenizer.normalizer = normalizers.Replace(pattern, "_")
        tokenizer.save(str(tmp_path / "t.json"))
        assert_same_as_the_package(tmp_path, tmp_path / "t.json", rows, 512)


def test_sentencepiece(tmp_path):
    if b"libasan" in PROBE.read_bytes():
        pytest.skip("SentencePiece cannot be loaded under AddressSanitizer")
    file = published("google-t5/t5-small", "spiece.model")
    texts = HARD + fortunes(200)
    source = table(tmp_path, [[text] for text in texts], tokenizer=file, add_eos=True, buckets=[64])
    ours = load(tmp_path, source)
    judge = sentencepiece.SentencePieceProcessor(model_file=file)
    for ids, mask, text in zip(ours["input_ids"], ours["attention_mask"], texts, strict=True):
        assert ids[mask == 1].tolist() == [*judge.encode(text)[:63], judge.eos_id()]

    for i in range(3):
        write(tmp_path / f"story{i}.txt", texts[i])
    stories = {"format": "text", "path": "story*.txt", "tokenizer": file, "sequence_length": 1}
    expected = [id for text in texts[:3] for id in (*judge.encode(text), judge.eos_id())]
    assert load(tmp_path, stories | {"add_eos": True})["target"][:, 0].tolist() == expected[1:]


def test_lines_and_plain_text_take_a_tokenizer_too(tmp_path):
    file = published("openai-community/gpt2")
    judge = Tokenizer.from_file(file)
    write(tmp_path / "lines.txt", f"a\t{HARD[0]}\nb\t{HARD[2]}\n")
    lines = load(tmp_path, {"format": "lines", "path": "lines.txt", "tokenizer": file})
    assert (
        lines["input_ids"][1][lines["attention_mask"][1] == 1].tolist() == judge.encode(HARD[2]).ids
    )

    text = "\n\n".join(HARD + fortunes(1200))
    write(tmp_path / "book.txt", text)
    source = {"format": "text", "path": "book.txt", "tokenizer": file, "sequence_length": 1}
    np.testing.assert_array_equal(
        load(tmp_path, source)["input"][:, 0], judge.encode(text).ids[:-1]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"model": {"type": "Novel", "vocab": {}}}, "its model is 'Novel', which tutti lacks"),
        ({"model": {"vocab": {}, "merges": [], "dropout": 0.1}}, "'BPE with dropout'"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "its pre_tokenizer is 'UnicodeScripts'"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}}, "is damaged"),
        ({"model_max_length": 512}, "not a whole tokenizer.json"),
    ],
)
def test_other_kinds_are_refused_by_name(tmp_path, content, cause):
    write(tmp_path / "t.json", json.dumps(content))
    assert cause in refusal(tmp_path, table(tmp_path, [["text"]], tokenizer="t.json"))
