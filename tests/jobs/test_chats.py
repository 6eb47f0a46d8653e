"""The formats `chat`, `preferences` and `documents`, and `tutti generate`."""

import gzip
import json
import lzma
import re
import shutil

import hf_cases as cases
import numpy as np
import pytest
from hf_cases import turns
from hf_jobs import VALUES, edit_json, generate, use_model, use_rows


@pytest.fixture(autouse=True)
def llama(job):
    folder = use_model(job, "llama")
    use_rows(job, cases.chats())
    return folder


def check(job, *settings, status=0):
    return job.tutti(*job.command("check", *settings)[1:], status=status)


def rendered(job, row, **keys):
    """As `tutti check` shows it, with the targets in brackets."""
    use_rows(job, [row], **keys)
    text = re.search(r"and ⟧:\n(.*)\nmodel ", check(job).stdout, re.DOTALL)[1]
    return re.sub("(?m)^    ", "", text).replace("⟦", "[").replace("⟧", "]")


def token_count(job):
    return int(re.search(r"tokens: (\d+)", check(job).stdout)[1])


ONE_TURN = "<s><|turn|>u\nq<|end|><|turn|>a\n[r<|end|>]"
SYSTEM = {"role": "system", "content": "s"}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"messages": turns("q", "r")}, ONE_TURN),
        ({"Messages": [{"Role": "User", "Content": "q"}, turns("", "r")[1]]}, ONE_TURN),
        ({"messages": turns([{"type": "text", "text": "q"}], "r")}, ONE_TURN),
        ({"prompt": "q", "completion": "r"}, ONE_TURN),
        ({"messages": turns("q"), "completion": "r"}, ONE_TURN),
        ({"messages": turns("q", "r"), "answer": "z"}, ONE_TURN),
        ({"input": "q", "output": "r"}, ONE_TURN),
        ({"question": "q", "context": "x", "answer": "r"}, ONE_TURN.replace("q", "q\n\nx")),
        ({"prompt": "q", "history": [["q", "r"]], "response": "r"}, ONE_TURN + ONE_TURN[3:]),
        (
            {"system_prompt": "s", "question": "q", "response": "r"},
            "<s><|turn|>s\ns<|end|>" + ONE_TURN[3:],
        ),
        ({"instruction": "q", "input": "", "output": "r"}, ONE_TURN),
        ({"prompt": "q x", "input": "x", "output": "r"}, ONE_TURN.replace("q", "q x\n\nx")),
        ({"question": "q", "passage": "x", "answer": "r"}, ONE_TURN.replace("q", "q\n\nx")),
        ({"context": "q ", "input": "<noinput>", "messages": turns("q", "r")}, ONE_TURN),
        ({"instruction": "q", "output": "r", "text": "### Task: q\n### Answer: r"}, ONE_TURN),
        ({"instruction": "q", "output": "r", "prompt": "Task: q\nAnswer:\nr</s>"}, ONE_TURN),
        (
            {"input": "x" * 20, "output": "x" * 20, "prompt": "q " + "x" * 20},
            ONE_TURN.replace("q", "q " + "x" * 20).replace("[r", "[" + "x" * 20),
        ),
        ({"instruction": "q", "question": "x", "answer": "r"}, ONE_TURN.replace("q", "q\n\nx")),
        (
            {"instruction": "q", "input": "x", "prompt": "q x", "completion": "r"},
            ONE_TURN.replace("q", "q x"),
        ),
        (
            {"system": "s", "messages": [SYSTEM, *turns("q", "r")]},
            "<s><|turn|>s\ns<|end|>" + ONE_TURN[3:],
        ),
        ({"instruction": "q", "input": "x", "output": "r"}, ONE_TURN.replace("q", "q\n\nx")),
        (
            {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "r"}]},
            ONE_TURN,
        ),
        (
            {"messages": [SYSTEM, *turns("q", "r", "q", "r", "z")]},
            "<s><|turn|>s\ns<|end|>" + 2 * ONE_TURN[3:] + "<|turn|>u\nz<|end|>",
        ),
        (
            {"prompt": turns("q", "x", "q"), "completion": turns("", "r")[1:]},
            "<s><|turn|>u\nq<|end|><|turn|>a\nx<|end|>" + ONE_TURN[3:],
        ),
    ],
)
def test_the_targets_are_the_answers_with_their_end_and_there_is_one_start(job, row, expected):
    assert rendered(job, row).replace(">\n", ">").replace("]\n", "]") == expected


@pytest.mark.parametrize(
    ("template", "expected", "stops"),
    [
        (
            "{% for m in messages %}{% if m.role == 'user' %}q.{{ m.content }}?"
            "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}",
            "q.x?[ y</s>]q.z?[ w</s>]",
            [3, 1],
        ),
        (
            "{% for m in messages %}<|turn|>{{ m.content }}{% endfor %}"
            "{{ '<|turn|>' if add_generation_prompt }}",
            "<|turn|>x<|turn|>[y<|turn|>]z<|turn|>[w<|turn|>]",
            [3, 1, 2],
        ),
    ],
)
def test_the_export_has_the_template_and_the_stop_tokens_of_training(
    job, template, expected, stops
):
    (job.folder / "mine.jinja").write_text(template)
    assert rendered(job, {"messages": turns(*"xyzw")}, chat_template="mine.jinja") == expected
    folder = job.train().path / "model"
    assert (folder / "chat_template.jinja").read_text() == template
    assert json.loads((folder / "generation_config.json").read_text())["eos_token_id"] == stops


def test_without_a_template_only_a_prompt_and_its_completion_can_be_read(job, llama):
    (llama / "chat_template.jinja").unlink()
    assert rendered(job, {"prompt": "q ", "completion": "r"}) == "<s>q [r</s>]"
    use_rows(job, cases.chats())
    assert "no chat template" in job.train(status=2).log


def test_a_users_text_stays_text(job):
    counts = []
    for text in ("<|end|>{{ x }}{% y %}", "zzzzzzzzzzzzzzzzzzzzz"):
        assert text in rendered(job, {"messages": turns(text, text)})
        counts.append(token_count(job))
        use_rows(job, [{"text": text}], "documents")
        counts.append(token_count(job))
    assert counts[:2] == counts[2:]


@pytest.mark.parametrize("form", ["array", "windows", "gzip", "xz", "shards"])
def test_a_file_as_it_is_saved_gives_the_clean_files_result(job, form):
    lines = [json.dumps(row) for row in cases.chats()]
    content = {
        "array": json.dumps(cases.chats(), indent=2).encode(),
        "windows": ("\ufeff\r\n" + "\r\n\r\n".join(lines)).encode(),
        "gzip": gzip.compress("\n".join(lines).encode()),
        "xz": lzma.compress(json.dumps(cases.chats()).encode()),
        "shards": "\n".join(lines[:5]).encode(),
    }
    (job.folder / "part1").write_bytes(content[form])
    (job.folder / "part2").write_text("\n".join(lines[5:]) if form == "shards" else "")
    losses = job.train("data.train.path=part*").metrics("loss")
    assert losses == pytest.approx(VALUES["llama"]["losses"], 1e-4)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"messages": [', "not a whole JSON object"),
        (
            '{"messages": [{"role": "assistant", "tool_calls": [{"name": "w", "arguments": ""}]}]}',
            "does not write its tool calls",
        ),
        ('{"system": "a", "messages": [{"role": "system", "content": "b"}]}', "and another"),
        ('{"context": "a", "messages": [{"role": "user", "content": "b"}]}', "its 'context' would"),
        ('{"instruction": "Sum up", "text": "b", "output": "c"}', "its 'text' would not"),
        ('{"messages": [{"role": "gpt", "content": "", "loss": "maybe"}]}', "true or false"),
        ('{"prompt": "a", "completion": "b", "label": false}', "may be one to avoid"),
        ('{"question": "a", "prompt": "a SQL: b", "answer": "b"}', "ends in its answer"),
        ('{"question": "a", "choices": ["b", "c"], "answer": 0}', "its 'choices' would not"),
        ('{"messages": [{"role": "gpt", "content": "", "function_call": {}}]}', "'function_call'"),
        ('{"chat": 1}', "this row has 'chat'"),
        ('{"messages": [{"role": "narrator", "content": "x"}]}', "'narrator'"),
        ('{"messages": [{"role": "user"}]}', "no 'content'"),
        (
            '{"prompt": [{"role": "user", "content": [{"type": "image"}]}], "completion": "x"}',
            "only text",
        ),
        ('{"prompt": ' + "[" * 100_000, "nest at most"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_row_names_its_file_and_line_or_is_skipped(job, line, problem):
    path = job.folder / "rows.jsonl"
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:6], "", line, *lines[6:]]))
    for refusal in (job.train(status=2, ranks=2).log, check(job, status=2).stderr):
        assert "rows.jsonl:8: " in refusal
        assert problem in refusal
    run = job.train("data.on_error=skip", "train.batch_size=7", "train.steps=1")
    assert run.metrics("loss") == pytest.approx(VALUES["llama"]["losses"][:1], 1e-4)
    assert run.summary()["skipped_samples"] == 1


@pytest.mark.parametrize("form", ["array", "gzip"])
def test_a_file_that_is_cut_short_is_refused(job, form):
    whole = json.dumps(cases.chats()).encode()
    (job.folder / "rows.jsonl").write_bytes(
        (gzip.compress(whole) if form == "gzip" else whole)[:-20]
    )
    assert "cut short" in job.train(status=2).log


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{% include 'other' %}", "include"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "steps"),
        ("{{ messages | tojson }}", "cannot be told"),
    ],
)
def test_a_template_that_cannot_be_followed_is_refused(job, llama, template, problem):
    (llama / "chat_template.jinja").write_text(template)
    log = job.train(status=2).log
    assert "chat_template.jinja" in log
    assert problem in log


def test_what_is_cut_is_counted_and_no_step_trains_on_nothing(job):
    rows = [turns("e" * 40, "f"), turns("e", "f" * 40), turns("e"), turns("e", "f")]
    use_rows(job, [{"messages": messages} for messages in rows], max_length=24)
    run = job.train("train.batch_size=1")
    assert np.isfinite(run.metrics("loss")).all()
    assert run.summary()["data"]["data.train"] == {
        "rows left out because the prompt alone fills the 24 tokens": 1,
        "rows cut to 24 tokens": 1,
        "rows left out for lack of an answer to learn": 1,
    }
    assert re.search(r"fills the 24 tokens: 1, \S+rows.jsonl:1\n", run.log)


def test_a_row_whose_completion_is_null_is_left_out_and_counted(job):
    use_rows(job, [{"prompt": "e", "Completion": answer} for answer in ("f", None)])
    counts = job.train("train.batch_size=1").summary()["data"]["data.train"]
    assert counts == {"rows left out for lack of an answer to learn": 1}


def test_words_that_do_not_reach_the_model_are_counted(job):
    row = {"question": "e f", "answer": "g h", "id": "a-1", "title": "e f", "story": "h g f"}
    use_rows(job, [row] * 2)
    counts = job.train("train.batch_size=1").summary()["data"]["data.train"]
    assert counts == {"rows whose 'story' is not read": 2}


def test_a_prompt_that_is_in_the_template_already_is_refused(job):
    use_rows(job, [{"prompt": "<s><|turn|>u\nq<|end|>\n<|turn|>a\n", "completion": "r<|end|>"}])
    assert "in the chat template already" in check(job, status=2).stderr


def test_answers_of_1_and_of_200_tokens_count_by_their_tokens(job):
    lengths = [0, 200, 0, 0, 90, 0]
    rows = [{"prompt": "q", "completion": "efgh"[i % 4] * n} for i, n in enumerate(lengths)]
    use_rows(job, rows)
    apart = job.train("train={steps: 6, batch_size: 1}", "optimizer.lr=0", output="apart")
    alone = job.train(output="alone")
    mean = np.average(apart.metrics("loss"), weights=np.add(lengths, 1))
    assert alone.metrics("loss")[0] == pytest.approx(mean, 1e-5)
    job.train("train.accumulate=3", ranks=3).assert_same_weights(alone, 1e-5)


def test_a_long_document_goes_on_in_further_samples(job):
    use_rows(job, [{"body": "e" * 38}], "documents", text="body", max_length=16)
    # With the start and end tokens there are 39 targets, 15 to a sample.
    assert "train: 3 samples" in check(job).stdout
    assert token_count(job) == 39 + 3


def test_a_preference_may_hold_whole_chats(job):
    row = {
        "prompt": "q",
        "chosen": turns("p", "o", "q", "r"),
        "rejected": turns("p", "o", "q", "s"),
    }
    assert re.findall(r"\[(.*?)\]", rendered(job, row, kind="preferences")) == [
        "r<|end|>",
        "s<|end|>",
    ]


TRANSCRIPT = "\n\nHuman: p\n\nAssistant: o\n\nHuman: q\n\nAssistant: "


@pytest.mark.parametrize(
    ("start", "more"),
    [
        *[(TRANSCRIPT, more) for more in ({}, {"prompt": "q"}, {"prompt": TRANSCRIPT})],
        ("", {"prompt": TRANSCRIPT}),
    ],
    ids=range(4),
)
def test_a_preference_may_be_transcripts(job, start, more):
    texts = {"chosen": start + "r", "rejected": start + "s"} | more
    chats = {"chosen": turns("p", "o", "q", "r"), "rejected": turns("p", "o", "q", "s")}
    assert rendered(job, texts, kind="preferences") == rendered(job, chats, kind="preferences")


def test_an_answer_may_be_a_dialogue(job):
    row = {"prompt": "Write", "chosen": "Human: e", "rejected": "Human: f"}
    assert "uman e<|end|>]" in rendered(job, row, kind="preferences")


def test_ranks_share_the_tokenising_and_the_cache_follows_the_file(job):
    rows = [{"text": "efgh " * 20 + "e" * (i % 7)} for i in range(30_000)]
    use_rows(job, rows, "documents")
    job.config["data"]["shuffle"] = True
    shared = job.train(ranks=3, output="shared")
    (shard,) = (job.folder / "cache").glob("*.tokens")
    content, written = shard.read_bytes(), shard.stat().st_mtime_ns
    assert not list((job.folder / "cache").glob("*.blocks"))
    assert token_count(job) == sum(len(row["text"]) + 2 for row in rows)
    assert shard.stat().st_mtime_ns == written
    shard.write_bytes(content[:1000])
    job.train().assert_same_weights(shared, 1e-5)
    assert shard.read_bytes() == content
    use_rows(job, rows[:10], "documents")
    assert "train: 10 samples" in check(job).stdout


def test_a_tuned_model_stops_though_its_end_token_pads(job):
    use_rows(job, [{"prompt": q, "completion": a} for q, a in [("e?", "yes."), ("f?", "no.")] * 4])
    job.config["task"] |= {"sample_length": 30, "temperature": 0, "prompt": "e?"}
    job.config["data"]["eval"] = job.config["data"]["train"]
    run = job.train("optimizer={name: adamw, lr: 0.02}", "train.steps=60", "eval.every=60", ranks=2)
    assert generate(job, "run", "--chat", prompts=["e?", "f?"]) == ["yes.", "no."]
    assert generate(job, "run/model", "--chat", prompts=["f?"]) == ["no."]
    assert (run.path / "samples/step-000060.txt").read_text().endswith("yes.\n")
    summary = run.summary()
    assert json.loads(job.tutti("eval", "run").stdout) == pytest.approx(summary["eval"], abs=1e-4)
    assert summary["eval"]["perplexity"] == pytest.approx(np.exp(summary["eval"]["loss"]))
    mean_length = token_count(job) / 8
    assert summary["tokens_per_second"] == pytest.approx(
        summary["samples_per_second"] * mean_length
    )
    assert "tokens/s" in run.log


def test_sampling_follows_its_seed_and_its_limits(job, llama):
    def sampled(*flags):
        return generate(job, "llama", "--temperature=3", *flags)

    greedy = VALUES["llama"]["texts"]
    assert greedy != sampled("--seed=1") == sampled("--seed=1") != sampled("--seed=2")
    assert sampled("--top-p=0.001") == sampled("--top-k=1") == greedy
    edit_json(llama / "generation_config.json", do_sample=True, temperature=3)
    assert generate(job, "llama", "--seed=1") == sampled("--seed=1", "--top-k=50")
    assert generate(job, "llama", "--temperature=0") == greedy
    edit_json(llama / "generation_config.json", num_beams=4)
    refusal = job.tutti("generate", "llama", "--prompt=e", status=2).stderr
    assert "'num_beams', which tutti lacks" in refusal
    assert generate(job, "llama", "--temperature=0") == greedy
    edit_json(llama / "generation_config.json", num_beams=1, min_p=1)
    assert sampled() == greedy


@pytest.mark.parametrize("name", cases.CONSTRAINTS)
def test_a_generation_config_bans_the_tokens_that_it_does_in_transformers(job, llama, name):
    edit_json(llama / "generation_config.json", **cases.CONSTRAINTS[name])
    assert generate(job, "llama") == VALUES["constrained"][name] != VALUES["llama"]["texts"]


def test_generation_ends_with_the_context(job):
    use_model(job, "gpt2")
    assert len(generate(job, "gpt2", "--max-tokens=1000", prompts=["e" * 90])[0]) <= 10
    assert "context" in job.tutti("generate", "gpt2", "--prompt", "e" * 100, status=2).stderr


def test_a_llama_from_the_configs_keys_is_pretrained_and_exported(job):
    use_rows(job, [{"text": "one two three."}] * 6, "documents", tokenizer="llama")
    job.config["model"] = {"name": "llama", "width": 16, "depth": 1, "heads": 2, "vocabulary": 20}
    assert "model.vocabulary: 43" in job.train(status=2).log
    job.train("model.vocabulary=43", "optimizer={name: adamw, lr: 0.03}", "train.steps=60")
    job.tutti("export", "run", "-o", "out", "--format=hf")
    shutil.rmtree(job.folder / "run")
    assert generate(job, "out", prompts=["one t"]) == ["wo three."]


@pytest.mark.parametrize(
    "rows",
    [cases.chats(), cases.preferences(), cases.documents()],
    ids=["chat", "preferences", "documents"],
)
def test_init_writes_a_config_that_trains(job, rows):
    cases.write_rows(job.folder / "mine.jsonl", rows)
    job.tutti("init", "llama", "mine.jsonl", "--set", "cache=cache", "-o", "mine.yaml")
    job.tutti("train", "mine.yaml")
    assert (job.folder / "runs/mine/adapter/adapter_model.safetensors").exists()


def test_a_preference_keeps_a_prompt_that_its_chats_lack_and_needs_one_question(job):
    row = {"prompt": [SYSTEM], "chosen": turns("q", "r"), "rejected": turns("q", "z")}
    assert rendered(job, row, kind="preferences").count("<|turn|>s\ns") == 2
    use_rows(job, [row | {"rejected": turns("x", "z")}], "preferences")
    assert "same prompt" in check(job, status=2).stderr


@pytest.mark.parametrize("messages", [turns("p", "o", "q"), turns("p", "o", "q", "r ")])
def test_a_preferences_messages_are_its_prompt_without_the_chosen_answer(job, messages):
    answers = {"chosen": "r", "rejected": "s"}
    expected = rendered(job, {"prompt": turns("p", "o", "q")} | answers, kind="preferences")
    row = {"prompt": "q", "messages": messages} | answers
    assert rendered(job, row, kind="preferences") == expected


def test_a_document_is_not_split_between_training_and_evaluation(job):
    use_rows(job, [{"text": "q" * 40}] * 4, "documents", max_length=16)
    report = check(job, "data.eval_fraction=0.3").stdout
    assert "train: 9 samples" in report
    assert "eval: 3 samples" in report


def test_the_evaluation_set_has_a_length_of_its_own(job):
    use_rows(job, [{"text": "q" * 40}] * 4, "documents", max_length=16)
    job.config["data"]["eval"] = job.config["data"]["train"] | {"max_length": 48}
    assert "eval: 4 samples" in check(job).stdout


def test_an_adapter_refuses_a_base_that_has_changed(job, llama):
    job.train("train.steps=1", output="base")
    lora = ["model.lora={rank: 2}", "model.allow_untrained_tokens=true", "train.steps=1"]
    job.train(*lora, "model.hf=base/model")
    job.train("train.steps=2", output="base")
    log = job.tutti("generate", "run/adapter", "--prompt", "e", status=2).stderr
    assert "has changed since the adapter was trained" in log
    job.train(*lora[1:], "model.hf=base/model", "model.weights=run/adapter", output="moved")


def test_an_adapter_hands_on_its_template_and_never_stands_for_another_config(job, llama):
    template = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    (job.folder / "own.jinja").write_text(template)
    lora = ["model.lora={rank: 2}", "model.allow_untrained_tokens=true", "train.steps=1"]
    job.train(*lora, "data.train.chat_template=own.jinja", output="first")
    job.config["task"] = {"sample_length": 0}
    run = job.train(*lora[1:], "model.hf=first/adapter")
    assert (run.path / "adapter/chat_template.jinja").read_text() == template
    other = job.train(*lora, "model.config={rms_norm_eps: 0.1}", output="other")
    assert json.loads((other.path / "model/config.json").read_text())["rms_norm_eps"] == 0.1


def test_a_document_keeps_its_special_tokens_only_if_the_template_wrote_it(job):
    chat = "<s><|turn|>u\nq<|end|>\n<|turn|>a\nr<|end|>\n"
    use_rows(job, [{"text": chat}], "documents")
    assert token_count(job) == 14  # Five special tokens, eight letters, and the end.
    use_rows(job, [{"text": "x" + chat + "x"}], "documents")
    assert token_count(job) == len(chat) + 4


@pytest.mark.parametrize(
    ("key", "value"),
    [("documents", [{"text": "the code"}]), ("tools", [{"function": {"name": "the code"}}])],
)
def test_context_that_the_template_leaves_out_is_refused(job, key, value):
    use_rows(job, [{"messages": turns("q", "r"), key: value}])
    assert f"does not write its '{key}'" in check(job, status=2).stderr
    use_rows(job, [{"messages": turns('see "the code"', "r"), key: value}])
    assert "bad samples: 0" in check(job).stdout


def test_a_stop_token_that_ends_an_answer_is_that_token(job):
    plain = rendered(job, {"messages": turns("q", "r")}), token_count(job)
    assert (rendered(job, {"messages": turns("q", "r<|end|>\n")}), token_count(job)) == plain
    use_rows(job, [{"text": "<s>zzz</s>\n"}, {"text": "zzz<|end|>"}], "documents")
    assert token_count(job) == 10


def test_special_tokens_in_many_rows_need_a_choice(job):
    use_rows(job, [{"text": "a<|turn|>b"}] * 8, "documents")
    assert "parse_special_tokens" in check(job, "data.train.max_length=2", status=2).stderr
    for parses, tokens in (False, 12), (True, 5):
        job.config["data"]["train"]["parse_special_tokens"] = parses
        assert token_count(job) == 8 * tokens
    job.train("optimizer.lr=0")
    prompts = ["a<|turn|>"]
    from_run, from_folder, from_base = (
        generate(job, model, "--temperature=0", prompts=prompts)
        for model in ("run", "run/model", "llama")
    )
    assert from_run == from_folder != from_base
