"""Tiny Hugging Face models and their data. record_hf.py trains them with transformers."""

import json
import zlib
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "hf"
STEPS, BATCH, RATE = 2, 6, 0.2
SPECIAL = ["<s>", "</s>", "<|turn|>", "<|end|>", "<|unused|>"]
LETTERS = "abcdefghijklmnopqrstuvwxyz \n.?<>|{}%"
VOCABULARY = 48
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role[0] }}\n{{ m.content }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>a\n{% endif %}"
)
PROMPTS = ["a", "what is the longest prompt of them all?"]
# Of generation_config.json. The llama soon repeats the token 35 for ever.
CONSTRAINTS = {
    "suppressed": {"suppress_tokens": [35], "begin_suppress_tokens": [7, 29]},
    "bad words": {"bad_words_ids": [[35, 35], [18]]},
    "n-grams": {"no_repeat_ngram_size": 2},
    "new tokens": {"eos_token_id": [1, 3, 35], "min_new_tokens": 5},
    "length": {"eos_token_id": [1, 3, 35], "min_length": 8},
}

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 12, "initializer_range": 0.3}
DECODER = SMALL | {"vocab_size": VOCABULARY, "max_position_embeddings": 512}
DECODER |= {"num_key_value_heads": 1, "bos_token_id": 0, "eos_token_id": 3}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 128, "rope_theta": 500.0}
GPT2 = {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 96}
GPT2 |= {"n_inner": 12, "attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0}
GPT2 |= {"initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 3}
DECODERS = {
    "llama": ("LlamaForCausalLM", DECODER | {"tie_word_embeddings": True, "pad_token_id": 3}),
    "llama_biased": (
        "LlamaForCausalLM",
        DECODER
        | {"attention_bias": True, "mlp_bias": True, "head_dim": 6, "hidden_act": "gelu"}
        | {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}},
    ),
    "llama3": ("LlamaForCausalLM", DECODER | {"rope_parameters": LLAMA3 | ORIGINAL}),
    "mistral": ("MistralForCausalLM", DECODER | {"sliding_window": 5}),
    "qwen2": (
        "Qwen2ForCausalLM",
        DECODER
        | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
        | {"rope_parameters": {"rope_type": "yarn", "factor": 4.0} | ORIGINAL},
    ),
    "qwen3": ("Qwen3ForCausalLM", DECODER | {"head_dim": 4, "rms_norm_eps": 1e-2}),
    "gpt2": ("GPT2LMHeadModel", GPT2 | {"scale_attn_by_inverse_layer_idx": True}),
}

UNDROPPED = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "num_labels": 3}
BERT = SMALL | UNDROPPED | {"vocab_size": VOCABULARY, "max_position_embeddings": 40}
DISTILBERT = {"vocab_size": VOCABULARY, "dim": 16, "hidden_dim": 12, "n_layers": 2, "n_heads": 2}
DISTILBERT |= {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0, "num_labels": 3}
DISTILBERT |= {"max_position_embeddings": 40, "initializer_range": 0.3}
VIT = SMALL | UNDROPPED | {"image_size": 8, "patch_size": 2}
CLASSIFIERS = {
    "bert": ("BertForSequenceClassification", BERT),
    "bert_tokens": ("BertForTokenClassification", BERT),
    "roberta": ("RobertaForSequenceClassification", BERT),
    "xlm_roberta_tokens": ("XLMRobertaForTokenClassification", BERT),
    "distilbert": ("DistilBertForSequenceClassification", DISTILBERT),
    "llama_scores": (
        "LlamaForSequenceClassification",
        DECODER | {"num_labels": 3, "pad_token_id": 1},
    ),
    "vit": ("ViTForImageClassification", VIT | {"qkv_bias": False}),
    "dinov2": ("Dinov2ForImageClassification", VIT | {"image_size": 10, "mlp_ratio": 1}),
    "dinov2_swiglu": (
        "Dinov2ForImageClassification",
        VIT | {"use_swiglu_ffn": True, "mlp_ratio": 1},
    ),
}


def words(random, most):
    return "".join(random.choice(list("abcdefgh "), random.integers(1, most))).strip() + "."


def turns(*texts):
    roles = ["user", "assistant"]
    return [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]


def chats(count=STEPS * BATCH):
    random = np.random.default_rng(0)
    return [
        {"messages": turns(*(words(random, 16) for _ in range(2 + 2 * (i % 2))))}
        for i in range(count)
    ]


def preferences(count=STEPS * BATCH):
    random = np.random.default_rng(1)
    keys = "prompt", "chosen", "rejected"
    return [{key: words(random, 12) for key in keys} for _ in range(count)]


def documents(count=STEPS * BATCH):
    random = np.random.default_rng(2)
    return [{"text": words(random, 50)} for _ in range(count)]


def arrays(name):
    """A classifier's inputs by name, and its labels."""
    random = np.random.default_rng(3)
    count = STEPS * BATCH
    if "Image" in CLASSIFIERS[name][0]:
        images = random.normal(size=(count, 3, 8, 8)).astype(np.float32)
        return {"pixel_values": images}, random.integers(3, size=count)
    mask = (np.arange(9) < random.integers(2, 10, (count, 1))).astype(np.int64)
    ids = np.where(mask, random.integers(2, VOCABULARY, mask.shape), 1)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if name.startswith("bert"):
        inputs["token_type_ids"] = mask * (np.arange(9) > 3)
    if name.endswith("tokens"):
        return inputs, np.where(mask, random.integers(3, size=mask.shape), -100)
    return inputs, random.integers(3, size=count)


def changes(before, after):
    """How each tensor has moved, along a random direction."""
    assert before.keys() == after.keys()

    def along(name):
        direction = np.random.default_rng(zlib.crc32(name.encode())).normal(size=after[name].shape)
        return float(((after[name] - before[name]) * direction).sum())

    return {name: along(name) for name in sorted(after)}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
