"""Padding changes no result, and what is cut from a text is counted."""

import json

import numpy as np
import pandas as pd
import pytest
from data_files import load, write
from onnx_models import loss_of, make, predict, use
from tokenizers import Tokenizer, models, pre_tokenizers

TEXT_CNN = {"name": "text_cnn", "width": 8, "filters": 8, "outputs": 2}
EMBEDDING = {"name": "embedding", "vocabulary": 256, "width": 4}
POOL = ["relu", "global_average_pool", "flatten"]
LISTS = {
    "mean": [EMBEDDING, "mean"],
    "batch norm": [EMBEDDING | {"padding": 0}, "channels_first", "batch_norm", *POOL],
    "convolution": [
        EMBEDDING,
        "channels_first",
        {"name": "conv", "channels": 6, "size": 3, "padding": 1},
        {"name": "max_pool", "size": 2},
        "global_max_pool",
        "flatten",
    ],
    "group norm": [EMBEDDING, "channels_first", {"name": "group_norm", "groups": 2}, *POOL],
    "instance norm": [EMBEDDING, "channels_first", "instance_norm", "upsample", *POOL],
}
TOKENS = "int64[N,T] input_ids"


def words(folder, vocabulary, **padding):
    """A tokenizer in which each word's id is its place."""
    table = {word: i for i, word in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.WordLevel(table, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if padding:
        tokenizer.enable_padding(pad_id=table[padding["pad_token"]], **padding)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def use_texts(job, rows, **keys):
    write(job.folder / "texts.txt", "".join(f"{label}\t{text}\n" for label, text in rows))
    source = {"format": "lines", "path": "texts.txt", **keys}
    job.config["data"] = {"train": source, "eval": source}
    job.config["optimizer"] = {"name": "adam", "lr": 0.05}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_of_layers_trains_as_on_the_bare_texts(job, name):
    random = np.random.default_rng(0)
    use_texts(job, [(k, "".join(random.choice(list(k), 10))) for k in ["abc", "bcd"] * 16])
    job.config["optimizer"] = {"name": "sgd", "lr": 0.1}
    job.config["data"]["shuffle"] = False  # Padded texts are shuffled in another way.
    layers = [*LISTS[name], {"name": "linear", "outputs": 2}]
    job.config["model"] = {"name": "sequential", "context": 64, "layers": layers}
    bare = job.train("data.train.buckets=[10]", output="bare")
    run = job.train("data.train.buckets=[64]")
    run.assert_same_weights(bare, 1e-5)
    job.tutti("export", "run", "-o", "again.onnx")
    x = np.array([[97, 98, 99, 97]])
    padded = predict(job.folder / "again.onnx", input=np.pad(x, [(0, 0), (0, 9)]))
    np.testing.assert_allclose(padded, bare.predict(x), atol=1e-4)


def test_padding_is_checked_in_the_output_that_the_loss_reads(job):
    use_texts(job, [("x", "ab"), ("y", "bba" * 9)] * 8)
    body = """e = Gather(weight, input_ids) first = Gather<axis=1>(e, zero)
              mean = ReduceMean<axes=[1], keepdims=0>(e)"""
    weights = {"weight": (256, 2), "zero": np.int64(0)}
    use(job, make(body, weights, TOKENS, "float[N,2] first, float[N,2] mean"))
    refused = job.train("loss={name: cross_entropy, output: mean}", status=2)
    assert "takes padding for text" in refused.log
    job.train("loss={name: cross_entropy, output: first}", output="first")


GATED_MEAN = """e = Gather(weight, input_ids) all = ReduceMean<axes=[1]>(e)
                mixed = Mul(all, gamma) states = Add(e, mixed)"""


@pytest.mark.parametrize("gate", [0, 1e-6])
def test_a_gate_that_starts_shut_does_not_hide_that_padding_is_read(job, gate):
    use_texts(job, [("x", "ab"), ("y", "bba" * 9)] * 8)
    weights = {"weight": (256, 2), "gamma": np.full(2, gate, "f"), "zero": np.int64(0)}
    body = f"{GATED_MEAN} output = Gather<axis=1>(states, zero)"
    use(job, make(body, weights, TOKENS, "float[N,2] output"))
    assert "takes padding for text" in job.train(status=2).log


@pytest.mark.parametrize("gate", [0, 1e-6])
def test_a_gate_that_starts_shut_does_not_hide_that_later_tokens_are_read(job, gate):
    tokens = np.random.default_rng(0).integers(8, size=(32, 6))
    job.set_data("train", tokens, np.roll(tokens, -1, 1))
    job.config["task"] = {"name": "language_model", "sample_length": 0}
    weights = {"weight": (8, 8), "gamma": np.full(8, gate, "f")}
    body = f"{GATED_MEAN} output = Identity(states)"
    use(job, make(body, weights, TOKENS, "float[N,T,8] output"))
    assert "sees the tokens that it is to predict" in job.train(status=2).log


def test_a_model_of_one_length_that_looks_for_another_padding_is_refused(job):
    words(job.folder, ["[UNK]", "<pad>", "</s>", "a", "b"])
    use_texts(job, [("x", "a b"), ("y", "b b a")] * 8, tokenizer="tokenizer.json")
    body = """e = Gather(table, input_ids)
              is_end = Equal(input_ids, end) c = Unsqueeze(is_end, last)
              kept = Where(c, zero, e) output = ReduceSum<keepdims=0>(kept, second)"""
    weights = {"table": (5, 2), "end": 2, "last": [2], "second": [1], "zero": np.float32(0)}
    use(job, make(body, weights, "int64[N,8] input_ids", "float[N,2] output"))
    assert "looks for the token 2" in job.train(status=2).log
    job.train("data.train.pad_token=</s>")


@pytest.mark.parametrize("last", ["<|endoftext|>", "<pad>"])
def test_token_zero_is_a_word_like_any_other(job, last):
    words(job.folder, ["!", "[UNK]", "hello", last])
    use_texts(job, [("loud", "hello ! ! !"), ("calm", "hello")] * 16, tokenizer="tokenizer.json")
    job.config["model"] = TEXT_CNN | {"vocabulary": 4}
    first = job.train("optimizer.lr=0", output="first").tensors()["embedding.weight"]
    run = job.train("train.steps=40")
    assert run.summary()["eval"]["accuracy"] == 1
    moved = (run.tensors()["embedding.weight"] != first).any(1)
    assert moved.tolist() == [True, False, True, False]


def test_a_tokenizer_with_nothing_to_pad_with_needs_a_key(job):
    words(job.folder, ["!", "[UNK]", "hello", "spare"])
    use_texts(job, [("loud", "hello !"), ("calm", "hello")] * 4, tokenizer="tokenizer.json")
    job.config["model"] = TEXT_CNN | {"vocabulary": 4}
    assert "data.train.pad_token" in job.train(status=2).log
    job.train("data.train.pad_token=spare")


LAST_WORD = """ended = Equal(input_ids, end) word = Not(ended) flags = Cast<to=7>(word)
    last = ArgMax<axis=1, select_last_index=1>(flags)
    token = GatherElements<axis=1>(input_ids, last) rows = Gather(weight, token)
    output = Flatten(rows)"""
LAST_PLACE = "token = Gather<axis=1>(input_ids, place) output = Gather(weight, token)"


@pytest.mark.parametrize(
    ("body", "padding"),
    [(LAST_WORD, {}), (LAST_PLACE, {"pad_token": "<|endoftext|>", "direction": "left"})],
    ids=["the end token pads", "in front"],
)
def test_an_imported_model_sees_the_padding_that_it_expects(job, body, padding):
    words(job.folder, ["!", "[UNK]", "good", "bad", "<|endoftext|>"], **padding)
    use_texts(job, [(0, "bad good"), (1, "good good bad")], tokenizer="tokenizer.json")
    constants = {"weight": (5, 2), "end": np.int64(4), "place": np.int64(-1)}
    model = use(job, make(body, constants, TOKENS, "float[N,2] output"))
    bare = [predict(model, input_ids=np.array([ids]))[0] for ids in ([3, 2], [2, 2, 3])]
    loss = job.train("train.steps=1").metrics("loss")[0]
    assert loss == pytest.approx(loss_of(np.array(bare), np.arange(2)), 1e-5)


def test_a_model_that_takes_padding_for_text_is_refused(job):
    use_texts(job, [("a", "one"), ("b", "another")] * 4)
    body = "e = Gather(weight, input_ids) output = ReduceMean<axes=[1], keepdims=0>(e)"
    use(job, make(body, {"weight": (256, 2)}, TOKENS, "float[N,2] output"))
    assert "takes padding for text" in job.train(status=2).log
    job.train("data.train.buckets=[8]", "data.train.check_padding=false")


def test_a_padding_row_of_zeros_must_stay_so(job):
    use_texts(job, [("a", "one"), ("b", "another")] * 4)
    table = np.random.default_rng(0).normal(size=(256, 2)).astype("f")
    table[0] = 0
    body = "e = Gather(weight, input_ids) output = ReduceSum<keepdims=0>(e, axis)"
    use(job, make(body, {"weight": table, "axis": [1]}, TOKENS, "float[N,2] output"))
    assert "takes padding for text" in job.train(status=2).log
    assert not job.train("model.padding_idx={weight: 0}").tensors()["weight"][0].any()
    tied = body.replace("output", "h") + " output = Gemm<transB=1>(h, weight)"
    use(job, make(tied, {"weight": table, "axis": [1]}, TOKENS, "float[N,256] output"))
    log = job.train("model.padding_idx={weight: 0}", status=2, output="tied").log
    assert "takes padding for text" in log


def test_small_weights_do_not_hide_that_a_model_takes_padding_for_text(job):
    use_texts(job, [("a", "one"), ("b", "another")] * 4)
    random = np.random.default_rng(0)
    body = "e = Gather(weight, input_ids) h0 = ReduceMean<axes=[1], keepdims=0>(e)"
    weights = {"weight": random.normal(0, 0.02, (256, 8)).astype("f"), "head": (8, 2)}
    for i in range(5):
        body += f" z{i} = Gemm(h{i}, w{i}, b{i}) h{i + 1} = Relu(z{i})"
        weights[f"w{i}"] = random.normal(0, 0.02, (8, 8)).astype("f")
        weights[f"b{i}"] = random.uniform(0, 0.3, 8).astype("f")
    use(job, make(f"{body} output = MatMul(h5, head)", weights, TOKENS, "float[N,2] output"))
    assert "takes padding for text" in job.train(status=2).log


def test_a_model_that_tells_only_some_padding_from_none_is_refused(job):
    use_texts(job, [("a", "a" * 20), ("b", "b" * 20)] * 4)
    body = "e = Gather(weight, input_ids) output = ReduceMax<axes=[1], keepdims=0>(e)"
    weight = -np.arange(512, dtype="f").reshape(256, 2)
    use(job, make(body, {"weight": weight}, TOKENS, "float[N,2] output"))
    assert "takes padding for text" in job.train(status=2).log


def test_a_maximum_that_padding_wins_only_in_short_texts_is_refused(job):
    table = np.ones((256, 2), "f")
    table[0], table[list(b"abcj")] = 0, -1
    body = "e = Gather(weight, input_ids) output = ReduceMax<axes=[1], keepdims=0>(e)"
    use_texts(job, [("a", "abdefghij"), ("b", "cbdefghij")] * 4)
    model = use(job, make(body, {"weight": table}, TOKENS, "float[N,2] output"))
    bare, padded = (predict(model, input_ids=np.array([list(ids)])) for ids in (b"ab", b"ab\0"))
    assert not np.allclose(bare, padded)
    assert "takes padding for text" in job.train(status=2).log


@pytest.mark.parametrize("pool", ["ReduceMax<axes=[2]>", "GlobalMaxPool"])
def test_a_maximum_that_padding_wins_only_after_training_is_refused(job, pool):
    table = np.abs(np.random.default_rng(0).normal(size=(256, 4))).astype("f")
    table[0] = 0
    weights = {"weight": table, "w": table[1:5], "b": np.ones(4, "f"), "head": (4, 2)}
    start = """e = Gather(weight, input_ids) p = MatMul(e, w) z = Add(p, b) r = Relu(z)
               t = Transpose<perm=[0,2,1]>(r)"""
    end = f"m = {pool}(h) f = Flatten(m) output = MatMul(f, head)"

    def sees_padding(middle, weights):
        model = use(job, make(f"{start} {middle} {end}", weights, TOKENS, "float[N,2] output"))
        bare, padded = (predict(model, input_ids=np.array([list(x)])) for x in (b"ab", b"ab\0"))
        return not np.allclose(bare, padded)

    use_texts(job, [("a", "one"), ("b", "another")] * 4)
    assert sees_padding("h = Identity(t)", weights | {"w": -table[1:5]})
    assert not sees_padding("h = Identity(t)", weights)
    assert "takes padding for text" in job.train(status=2).log

    masked = """is_word = Greater(input_ids, padding) flags = Cast<to=1>(is_word)
                mask = Unsqueeze(flags, second) h = Mul(t, mask)"""
    assert not sees_padding(masked, weights | {"padding": np.int64(0), "second": [1]})
    job.train()


def test_a_stride_over_padding_in_front_is_refused(job):
    words(job.folder, ["<pad>", "[UNK]", "a", "b"], pad_token="<pad>", direction="left")
    use_texts(job, [(0, "a b a"), (1, "b a b a")] * 4, tokenizer="tokenizer.json")
    body = """ids = Slice(input_ids, start, end, axis, step) e = Gather(weight, ids)
              output = ReduceSum<keepdims=0>(e, axis)"""
    table = np.array([[0, 0], [0, 0], [1, 0], [0, 1]], "f")
    weights = {"weight": table, "start": [0], "end": [999], "axis": [1], "step": [2]}
    model = use(job, make(body, weights, TOKENS, "float[N,2] output"))
    bare, padded = (predict(model, input_ids=np.array([ids])) for ids in ([2, 3, 2], [0, 2, 3, 2]))
    assert not np.allclose(bare, padded)
    assert "takes padding for text" in job.train(status=2).log


def test_an_imported_batch_norm_that_would_count_padding_is_refused_unless_frozen(job):
    use_texts(job, [("a", "one"), ("b", "another")] * 4)
    body = """e = Gather(weight, input_ids) t = Transpose<perm=[0,2,1]>(e)
              n = BatchNormalization(t, gamma, beta, mean, variance)
              is_word = Greater(input_ids, padding) flags = Cast<to=1>(is_word)
              mask = Unsqueeze(flags, second) kept = Mul(n, mask)
              output = ReduceSum<keepdims=0>(kept, last)"""
    weights = {"weight": (256, 2), "padding": np.int64(0), "second": [1], "last": [2]}
    weights |= {"gamma": (2,), "beta": (2,), "mean": (2,), "variance": np.ones(2, "f")}
    use(job, make(body, weights, TOKENS, "float[N,2] output"))
    assert "counts it in its statistics" in job.train(status=2).log
    short, long = (
        job.train("model.freeze=[gamma, beta]", f"data.train.buckets=[{n}]", output=f"run{n}")
        for n in (8, 32)
    )
    short.assert_same_weights(long, 1e-5)


CONVOLVED = """e = Gather(weight, input_ids) t = Transpose<perm=[0,2,1]>(e)
               c = Conv<pads=[1,1]>(t, filters, bias)"""
POOLED = "m = ReduceMax<axes=[2], keepdims=0>(c) output = MatMul(m, head)"


@pytest.mark.parametrize("head", [(8, 2), np.zeros((8, 2), "f")], ids=["random", "zeros"])
@pytest.mark.parametrize("text", ["ab", "the quick brown fox jumps"])
def test_a_convolution_under_a_max_pool_is_refused_if_it_sees_padding(job, head, text):
    table = np.random.default_rng(1).normal(size=(256, 4)).astype("f")
    table[0] = 0  # As `padding_idx` leaves it. The bias still gives padding a response.
    weights = {"weight": table, "filters": (8, 4, 3), "bias": (8,)}
    body, output = f"{CONVOLVED} {POOLED}", "float[N,2] output"
    trained = make(body, weights | {"head": (8, 2)}, TOKENS, output)
    ids = np.array([list(b"ab")])
    padded = predict(trained, input_ids=np.pad(ids, [(0, 0), (0, 9)]))
    assert not np.allclose(padded, predict(trained, input_ids=ids))

    use_texts(job, [("a", text), ("b", text[::-1])] * 4)
    use(job, make(body, weights | {"head": head}, TOKENS, output))
    assert "takes padding for text" in job.train(status=2).log


MASKED = """is_word = Greater(input_ids, padding) flags = Cast<to=1>(is_word)
            mask = Unsqueeze(flags, second) r = Relu(c) kept = Mul(r, mask)"""


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 3), (3, 2), (7, 7)])
def test_a_pool_whose_last_window_padding_completes_is_refused(job, pool, size, stride):
    use_texts(job, [("a", "the quick brown fox"), ("b", "jumps over it")] * 4)
    body = f"""{CONVOLVED} {MASKED} p = {pool}<kernel_shape=[{size}], strides=[{stride}]>(kept)
               m = ReduceMax<axes=[2], keepdims=0>(p) output = MatMul(m, head)"""
    table = np.random.default_rng(1).normal(size=(256, 4)).astype("f")
    table[0] = 0
    weights = {"weight": table, "filters": (8, 4, 3), "bias": (8,), "head": (8, 2)}
    weights |= {"padding": np.int64(0), "second": [1]}
    use(job, make(body, weights, TOKENS, "float[N,2] output"))
    assert "takes padding for text" in job.train(status=2).log


def test_a_sum_that_padding_enters_once_a_bias_turns_positive_is_refused(job):
    use_texts(job, [("a", "one"), ("b", "another")] * 4)
    body = """e = Gather(weight, input_ids) p = MatMul(e, w) z = Add(p, b) r = Relu(z)
              s = ReduceSum<keepdims=0>(r, second) output = MatMul(s, head)"""
    table = np.random.default_rng(1).normal(size=(256, 4)).astype("f")
    table[0] = 0
    weights = {"weight": table, "w": (4, 4), "b": np.full(4, -0.01, "f"), "head": (4, 2)}
    use(job, make(body, weights | {"second": [1]}, TOKENS, "float[N,2] output"))
    assert "takes padding for text" in job.train(status=2).log


def test_a_tagger_whose_last_place_sees_padding_is_refused(job):
    words(job.folder, ["<pad>", "[UNK]", "a", "b"], pad_token="<pad>")
    write(job.folder / "t.conll", "a X\nb Y\n\nb Y\n\n" * 4)
    source = {"format": "tagged", "path": "t.conll", "tokenizer": "tokenizer.json"}
    job.config["data"] = {"train": source}
    weights = {"weight": (4, 4), "filters": (2, 4, 3), "bias": (2,)}
    body = f"{CONVOLVED} output = Transpose<perm=[0,2,1]>(c)"
    use(job, make(body, weights, TOKENS, "float[N,T,2] output"))
    assert "takes padding for text" in job.train(status=2).log


def test_columns_of_words_to_predict_on_need_no_known_tags_but_are_no_sentences(job):
    words(job.folder, ["<pad>", "[UNK]", "a", "b"], pad_token="<pad>")
    write(job.folder / "t.conll", "a X\nb Y\n\nb Y\n\n" * 4)
    source = {"format": "tagged", "path": "t.conll", "tokenizer": "tokenizer.json"}
    job.config["data"] = {"train": source}
    use(
        job,
        make(
            "output = Gather(weight, input_ids)", {"weight": (4, 2)}, TOKENS, "float[N,T,2] output"
        ),
    )
    job.train()
    write(job.folder / "new.conll", "a DT\nb NN\n\nb NN\n\n" * 4)
    labelled, other = (
        job.tutti("predict", "run", name).stdout for name in ("t.conll", "new.conll")
    )
    assert other.replace("new.conll", "t.conll") == labelled
    write(job.folder / "new.conll", "a b a\n" * 4)
    assert "several words" in job.tutti("predict", "run", "new.conll", status=2).stderr


def test_a_word_between_tabs_may_have_blanks_and_those_past_the_cut_are_counted(tmp_path):
    words(tmp_path, ["<pad>", "[UNK]", "a", "b"], pad_token="<pad>")
    write(tmp_path / "t.conll", "a\tX\na b\tY\nb\tX\nb\tY\na\tX\n")
    source = {"format": "tagged", "path": "t.conll", "tokenizer": "tokenizer.json", "buckets": [4]}
    loaded = load(tmp_path, source)
    assert loaded["labels"][0].tolist() == [0, 1, -100, 0]
    assert "count in no metric: 2" in loaded["remarks"]


def test_a_word_whose_tag_is_minus_100_has_no_target(tmp_path):
    words(tmp_path, ["<pad>", "[UNK]", "a", "b"], pad_token="<pad>")
    write(tmp_path / "t.jsonl", '{"tokens": ["a", "b", "a"], "tags": [1, -100.0, 0]}')
    source = {"format": "tagged", "path": "t.jsonl", "tokenizer": "tokenizer.json"}
    assert load(tmp_path, source)["labels"][0, :3].tolist() == [1, -100, 0]


def test_sentences_without_words_or_tags_are_counted(tmp_path):
    words(tmp_path, ["<pad>", "[UNK]", "a", "b"], pad_token="<pad>")
    rows = [(["a", "b"], [1, 0]), (["a"], None), ([], [])]
    write(tmp_path / "t.jsonl", "\n".join(json.dumps({"tokens": w, "tags": t}) for w, t in rows))
    source = {"format": "tagged", "path": "t.jsonl", "tokenizer": "tokenizer.json"}
    remarks = load(tmp_path, source)["remarks"]
    assert "lack of a target: 1" in remarks
    assert "lack of words: 1" in remarks


def test_tags_that_json_stores_as_text_differ_though_they_spell_one_number(tmp_path):
    words(tmp_path, ["<pad>", "[UNK]", "a", "b"], pad_token="<pad>")
    write(tmp_path / "t.jsonl", '{"tokens": ["a", "b"], "tags": ["3.10", "3.1"]}')
    source = {"format": "tagged", "path": "t.jsonl", "tokenizer": "tokenizer.json"}
    assert load(tmp_path, source)["labels"][0, :2].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("t,k\n{0},a\n{0},b", " hi "),
        ('t,k\n "{0}",a\n"{0}",b', " hi "),
        ("t , k\n{0},a\n{0},b", "hi"),
    ],
)
def test_a_text_in_a_table_keeps_its_blanks_unless_the_header_has_them_too(job, table, text):
    write(job.folder / "t.csv", table.format(" hi "))
    job.config["data"] = {"train": {"format": "csv", "path": "t.csv", "text": "t", "target": "k"}}
    job.config["model"] = TEXT_CNN
    first = job.train("optimizer.lr=0", output="first").tensors()["embedding.weight"]
    moved = (job.train().tensors()["embedding.weight"] != first).any(1)
    assert set(np.flatnonzero(moved)) == set(text.encode())


@pytest.mark.parametrize("text", ["a\r\nb", "a\rb\r\n", "a\nb"])
def test_a_text_in_quotes_keeps_its_line_ends_as_in_pandas(tmp_path, text):
    write(tmp_path / "t.csv", f't,k\r\n"{text}",a\r\nother,b\r\n')
    frame = pd.read_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    for form in ("csv", "parquet"):
        source = {"format": form, "path": f"t.{form}", "text": "t", "target": "k"}
        tokens = load(tmp_path, source)["input"][0]
        assert bytes(tokens[tokens > 0].tolist()).decode() == frame["t"][0]


def test_long_texts_are_read_whole_in_training_evaluation_and_prediction(job):
    use_texts(job, [(word, "lorem ipsum " * 25 + word) for word in ["good", "bad"] * 16])
    longer = ["lorem ipsum " * 60 + word for word in ("good", "bad")]
    write(job.folder / "longer.txt", f"good\t{longer[0]}\nbad\t{longer[1]}\n")
    job.config["data"]["eval"] = {"format": "lines", "path": "longer.txt"}
    job.config["model"] = TEXT_CNN
    run = job.train("train.steps=60")
    assert run.summary()["eval"]["accuracy"] == 1
    assert json.loads(job.tutti("eval", "run").stdout)["accuracy"] == 1
    write(job.folder / "new.txt", "\n".join(longer))
    lines = job.tutti("predict", "run", "new.txt")
    assert [json.loads(line)["label"] for line in lines.stdout.splitlines()] == ["good", "bad"]


def test_texts_are_cut_to_what_the_model_takes_and_counted(job):
    use_texts(job, [("a", "short"), ("b", "long " * 20)] * 4)
    layers = [EMBEDDING, {"name": "positions", "context": 40}, "mean"]
    job.config["model"] = {"name": "sequential", "context": 40, "layers": layers}
    assert "texts cut to 40 tokens: 4, such as" in job.train().log

    body = "e = Gather(weight, input_ids) output = ReduceMax<axes=[1], keepdims=0>(e)"
    use(job, make(body, {"weight": (256, 2)}, "int64[N,24] input_ids", "float[N,2] output"))
    assert "texts cut to 24 tokens: 4, such as" in job.train(output="fixed").log

    tokenizer = words(job.folder, ["[PAD]", "[UNK]", "short", "long"], pad_token="[PAD]")
    tokenizer.enable_truncation(8)
    tokenizer.save(str(job.folder / "tokenizer.json"))
    job.config["data"]["train"] |= {"tokenizer": "tokenizer.json", "check_padding": False}
    assert "texts cut to 8 tokens: 4, such as" in job.train(output="own").log


def test_a_table_of_positions_is_known_by_how_it_is_read(job):
    use_texts(job, [("a", "a" * 50), ("b", "b" * 50)] * 4)
    body = """s = Shape(input_ids) n = Gather(s, one) r = Range(zero, n, one) p = Gather(table, r)
              e = Gather(weight, input_ids) x = Add(e, p) output = Gather<axis=1>(x, zero)"""
    weights = {"weight": (256, 2), "table": (40, 2), "zero": np.int64(0), "one": np.int64(1)}
    use(job, make(body, weights, TOKENS, "float[N,2] output"))
    assert "cut to 40" in job.train().log


def test_both_texts_of_a_pair_of_bytes_keep_a_share(tmp_path):
    write(tmp_path / "t.csv", f"first,second\n{'a' * 20},{'b' * 20}\n")
    source = {"format": "csv", "path": "t.csv", "text": ["first", "second"], "buckets": [9]}
    assert bytes(load(tmp_path, source)["input"][0].tolist()) == b"aaaa\nbbbb"
