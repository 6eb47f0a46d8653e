"""Writes hf/. Run it under HF_HUB_OFFLINE=1 with a Python that has transformers and PEFT."""

import copy
import json
import shutil
import tempfile
from pathlib import Path

import hf_cases as cases
import peft
import tokenizers
import torch
import transformers
from hf_cases import BATCH, FOLDER, RATE, STEPS
from safetensors.numpy import load_file
from torch.nn.functional import cross_entropy, logsigmoid


def make_tokenizer():
    vocabulary = {token: i for i, token in enumerate([*cases.SPECIAL, *cases.LETTERS, "ab", "cd"])}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b"), ("c", "d")]))
    core.add_special_tokens(cases.SPECIAL)
    core.decoder = tokenizers.decoders.Metaspace(prepend_scheme="never")
    core.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 0)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=cases.TEMPLATE
    )


def tensors_in(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    (folder / "README.md").unlink(missing_ok=True)
    return folder


def make_model(name, architecture, keys):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**keys))
    for weight in model.parameters():  # So that no bias is 0 and no scale 1.
        weight.data += 0.1 * torch.randn_like(weight)
    save(model, FOLDER / name, max_shard_size="10KB" if name == "mistral" else "1GB")
    return model


def encode(turns):
    """Each answer and its end-of-turn token are the targets."""

    def render(some, **options):
        return TOKENIZER.apply_chat_template(some, return_dict=False, **options)

    tokens = render(turns)
    labels = [-100] * len(tokens)
    for i in range(1, len(turns), 2):
        first, end = len(render(turns[:i], add_generation_prompt=True)), len(render(turns[: i + 1]))
        end -= tokens[:end][::-1].index(3)
        labels[first:end] = tokens[first:end]
    return torch.tensor(tokens), torch.tensor(labels)


def surprise(model, tokens, labels):
    return cross_entropy(model(tokens[None]).logits[0, :-1], labels[1:], reduction="sum")


def language_loss(model, samples):
    targets = sum((labels[1:] >= 0).sum() for _, labels in samples)
    return sum(surprise(model, *sample) for sample in samples) / targets


def dpo_loss(model, reference, rows):
    def reward(row, key):
        sample = encode(cases.turns(row["prompt"], row[key]))
        return 0.5 * (surprise(reference, *sample).detach() - surprise(model, *sample))

    return -sum(logsigmoid(reward(r, "chosen") - reward(r, "rejected")) for r in rows) / len(rows)


def train(model, start, loss_of):
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], RATE)
    losses = []
    for step in range(STEPS):
        loss = loss_of(model, slice(step * BATCH, (step + 1) * BATCH))
        losses.append(loss.item())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    with tempfile.TemporaryDirectory() as folder:
        moved = cases.changes(tensors_in(start), tensors_in(save(model, Path(folder))))
    return {"losses": losses, "changes": {name: round(x, 6) for name, x in moved.items()}}


def greedy(model, eos_token_id=(1, 3), **keys):
    keys |= {"max_new_tokens": 24, "do_sample": False, "eos_token_id": list(eos_token_id)}

    def answer(prompt):
        ids = TOKENIZER(prompt, return_tensors="pt").input_ids
        new = model.generate(ids, **keys)[0, ids.shape[1] :].tolist()
        text = [token for token in new if token not in eos_token_id]
        return TOKENIZER.decode(text, skip_special_tokens=True)

    return [answer(prompt) for prompt in cases.PROMPTS]


def on_chats(model, part):
    return language_loss(model, [encode(row["messages"]) for row in cases.chats()[part]])


def on_documents(model, part):
    texts = [
        torch.tensor([*TOKENIZER(row["text"]).input_ids, 1]) for row in cases.documents()[part]
    ]
    return language_loss(model, [(tokens, tokens) for tokens in texts])


def record_llama(values):
    base = transformers.AutoModelForCausalLM.from_pretrained(FOLDER / "llama")
    base.name_or_path = "llama"
    values["constrained"] = {name: greedy(base, **keys) for name, keys in cases.CONSTRAINTS.items()}
    lora = peft.LoraConfig(r=2, lora_alpha=4, target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(copy.deepcopy(base), lora)
    adapter = save(adapted, FOLDER / "adapter", save_embedding_layers=False)

    def against(reference):
        return lambda model, part: dpo_loss(model, reference, cases.preferences()[part])

    values["lora"] = {"texts": greedy(adapted)} | train(copy.deepcopy(adapted), adapter, on_chats)
    values["dpo_lora"] = train(copy.deepcopy(adapted), adapter, against(adapted))
    values["dpo"] = train(copy.deepcopy(base), FOLDER / "llama", against(base))
    values["documents"] = train(base, FOLDER / "llama", on_documents)


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    TOKENIZER.save_pretrained(FOLDER / "tokenizer")
    values = {}
    for name, case in cases.DECODERS.items():
        model = make_model(name, *case)
        values[name] = {"texts": greedy(model)} | train(model, FOLDER / name, on_chats)
    for name, case in cases.CLASSIFIERS.items():
        inputs, labels = cases.arrays(name)

        def loss_of(model, part, inputs=inputs, labels=labels):
            batch = {key: torch.tensor(array[part]) for key, array in inputs.items()}
            return model(**batch, labels=torch.tensor(labels[part])).loss

        values[name] = train(make_model(name, *case), FOLDER / name, loss_of)
    record_llama(values)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in values.items())
    (FOLDER / "values.json").write_text(f"{{\n{lines}\n}}\n")


TOKENIZER = make_tokenizer()
main()
