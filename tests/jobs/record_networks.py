"""Writes network_values.json. Run it with a Python that has PyTorch, timm and transformers."""

import json
import sys
from pathlib import Path

import timm
import torch
import transformers
from network_cases import (
    ACTIVATIONS,
    LAYERS,
    NETWORKS,
    PUBLISHED,
    STEPS,
    VALUES,
    WORKLOADS,
    weight_for,
)
from pytorch_cases import digest
from torch import nn
from transformers.models.llama import modeling_llama

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
import peer_ddp

# From the names in peer_ddp.py to tutti's, by replacements in this order.
RENAMES = {
    "lstm": [("tok", "embedding")],
    "gpt": [
        ("tok", "transformer.wte"),
        ("pos", "transformer.wpe"),
        ("body.4", "transformer.ln_f"),
        ("body", "transformer.h"),
        ("ln1", "ln_1"),
        ("ln2", "ln_2"),
        ("qkv", "attn.c_attn"),
        (".proj", ".attn.c_proj"),
        ("mlp.0", "mlp.c_fc"),
        ("mlp.2", "mlp.c_proj"),
    ],
}


class First(nn.Module):
    """The first result of a layer that gives several. It keeps the layer's names."""

    def __init__(self, layer, call=lambda layer, x: layer(x)):
        super().__init__()
        self.inner, self.call = layer, call

    def forward(self, x):
        return self.call(self.inner, x)[0]


class LlamaAttention(nn.Module):
    """Hugging Face's grouped queries and rotary positions, on weights that are packed."""

    def __init__(self):
        super().__init__()
        self.in_proj_weight = nn.Parameter(torch.empty(16, 8))
        self.out_proj = nn.Linear(8, 8, bias=False)

    def forward(self, x):
        q, k, v = (
            t.unflatten(2, (-1, 4)).transpose(1, 2)
            for t in (x @ self.in_proj_weight.T).split([8, 4, 4], 2)
        )
        config = transformers.LlamaConfig(hidden_size=8, num_attention_heads=2, rope_theta=100.0)
        angles = modeling_llama.LlamaRotaryEmbedding(config)(x, torch.arange(5)[None])
        q, k = modeling_llama.apply_rotary_pos_emb(q, k, *angles)
        y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.out_proj(y.transpose(1, 2).flatten(2))


def layers():
    window = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
    both_ways = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    later = torch.ones(5, 5, dtype=torch.bool).triu(1)
    return {
        **{name: getattr(nn, kind)() for name, kind in ACTIVATIONS.items()},
        **{f"conv{n}d": getattr(nn, f"Conv{n}d")(4, 6, 3, **window) for n in (1, 2, 3)},
        **{
            f"conv_transpose{n}d": getattr(nn, f"ConvTranspose{n}d")(
                4, 6, 3, output_padding=1, **window
            )
            for n in (1, 2, 3)
        },
        "prelu_per_channel": nn.PReLU(4),
        "batch_norm": nn.BatchNorm2d(4),
        "group_norm": nn.GroupNorm(2, 4),
        "instance_norm": nn.InstanceNorm2d(4),
        "instance_norm_affine": nn.InstanceNorm2d(4, affine=True),
        "max_pool": nn.MaxPool2d(3, 2, 1),
        "average_pool": nn.AvgPool2d((2, 3)),
        "pad_constant": nn.ConstantPad2d((2, 3, 1, 0), 0.5),
        "pad_reflect": nn.ReflectionPad2d(2),
        "pad_edge": nn.ReplicationPad2d(2),
        "pad_wrap": nn.CircularPad2d(2),
        "upsample_nearest": nn.Upsample(scale_factor=(2, 3)),
        "upsample_bilinear": nn.Upsample(scale_factor=3, mode="bilinear"),
        "upsample_trilinear": nn.Upsample(scale_factor=2, mode="trilinear"),
        "layer_norm": nn.LayerNorm(8),
        # The default epsilon follows the type, and tutti's is that of float32.
        "rms_norm": nn.RMSNorm(8, torch.finfo(torch.float32).eps),
        "attention": First(
            nn.MultiheadAttention(8, 2, batch_first=True), lambda layer, x: layer(x, x, x)
        ),
        "attention_causal": First(
            nn.MultiheadAttention(8, 4, bias=False, batch_first=True),
            lambda layer, x: layer(x, x, x, attn_mask=later),
        ),
        "attention_of_llama": LlamaAttention(),
        "rnn": First(nn.RNN(8, 3, 2, batch_first=True)),
        "rnn_relu": First(nn.RNN(8, 3, nonlinearity="relu", bias=False, batch_first=True)),
        "gru": First(nn.GRU(8, 3, **both_ways)),
        "lstm": First(nn.LSTM(8, 3, **both_ways)),
    }


def networks():
    rates = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    ends = {"bos_token_id": None, "eos_token_id": None}
    gpt2 = transformers.GPT2Config(
        vocab_size=11, n_positions=9, n_embd=8, n_layer=2, n_head=2, **rates, **ends
    )
    return {
        "mobilenet_v1": timm.models.efficientnet._gen_mobilenet_v1(
            "mobilenetv1_100", 0.25, num_classes=10
        ),
        "vit": timm.models.VisionTransformer(
            (8, 12), 4, num_classes=10, embed_dim=16, depth=2, num_heads=2
        ),
        "gpt2": First(transformers.GPT2LMHeadModel(gpt2)),
    }


def with_weights(model, workload=None):
    """Sets the parameters. Returns them by tutti's names, and whether tutti's are transposed."""
    named = {}
    for name, parameter in model.named_parameters():
        for old, new in RENAMES.get(workload, [("inner.", "")]):
            name = name.replace(old, new)
        is_transposed = workload == "gpt" and ".c_" in name and parameter.ndim == 2
        view = parameter.data.T if is_transposed else parameter.data
        view.copy_(torch.from_numpy(weight_for(name, tuple(view.shape))))
        named[name] = parameter, is_transposed
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    return named


def exact_step(model, inputs, targets=None, workload=None):
    """The loss, then a digest of each gradient in the order of the names."""
    named = with_weights(model.double(), workload)
    x = torch.from_numpy(inputs)
    x = x.double() if x.is_floating_point() else x
    if workload == "gpt":  # It adds the whole table of positions.
        model.forward = lambda x: (
            model.body(model.tok(x) + model.pos.weight[: x.shape[1]]) @ model.tok.weight.T
        )
    if targets is None:
        y = model(x).flatten()
        loss = (y * torch.arange(len(y)).double().cos()).mean()
    else:
        loss = peer_ddp.loss_of(model, x, torch.from_numpy(targets))
    loss.backward()
    gradients = [p.grad.T if flipped else p.grad for _, (p, flipped) in sorted(named.items())]
    return [loss.item(), *(digest(gradient.numpy()) for gradient in gradients)]


def ten_losses(workload, layout):
    model = peer_ddp.build(workload.name)
    with_weights(model, workload.name)
    model.to(memory_format=layout)
    if workload.name in peer_ddp.CONTEXT:
        optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
    else:
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    inputs, targets = map(torch.from_numpy, workload.data(STEPS * workload.batch, workload.shape))
    losses = []
    for x, y in zip(inputs.split(workload.batch), targets.split(workload.batch), strict=True):
        optimizer.zero_grad()
        loss = peer_ddp.loss_of(model, x.to(memory_format=layout) if x.ndim == 4 else x, y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@torch.no_grad()
def published_logits(name):
    x = torch.from_numpy(PUBLISHED[name].network.inputs())
    if name.startswith("timm/"):
        return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()(x)
    return transformers.AutoModelForCausalLM.from_pretrained(name).eval()(x).logits


def records():
    for name, layer in layers().items():
        case = LAYERS[name]
        first = (
            nn.Embedding(7, 8, case.model["layers"][0]["padding"])
            if case.vocabulary
            else getattr(nn, f"Conv{len(case.shape) - 1}d")(2, 4, 1)
        )
        yield f"layer.{name}", exact_step(nn.Sequential(first, layer), case.inputs())
    for name, model in networks().items():
        yield f"network.{name}", exact_step(model, NETWORKS[name].inputs())
    for workload in WORKLOADS:
        name = workload.name
        batch = workload.data(workload.exact_batch, workload.exact_shape)
        yield f"{name}.exact", exact_step(peer_ddp.build(name), *batch, name)
        yield f"{name}.losses", ten_losses(workload, torch.contiguous_format)
        yield f"{name}.losses_channels_last", ten_losses(workload, torch.channels_last)
    for name, case in PUBLISHED.items():
        yield name, published_logits(name).flatten()[:: case.stride].tolist()


def main():
    torch.set_num_threads(1)
    lines = [
        f'  "{name}": {json.dumps([float(f"{number:.9g}") for number in numbers])}'
        for name, numbers in records()
    ]
    VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
