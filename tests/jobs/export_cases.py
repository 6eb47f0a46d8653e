"""The PyTorch models that record_exports.py writes, each with its input's shape and exporters."""

import copy
from collections import OrderedDict
from functools import partial

import peft
import torch
from torch import nn

EXPORTERS = {
    "dynamo": {"dynamic_shapes": ({0: torch.export.Dim("batch")},)},
    "unoptimised": {"dynamic_shapes": ({0: torch.export.Dim("batch")},), "optimize": False},
    "torchscript": {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}},
}


def layers(**named):
    return nn.Sequential(OrderedDict(named))


class Language(nn.Module):
    """Fresh norms and zero biases are stored once, and the matrices are folded."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 4, padding_idx=0)
        self.words.weight.data *= 0.3
        self.position_embedding = nn.Parameter(torch.zeros(1, 3, 4))
        self.gamma = nn.Parameter(torch.ones(4))
        self.blocks = nn.ModuleList(
            layers(norm=nn.LayerNorm(4), mix=nn.Linear(4, 4)) for _ in range(2)
        )
        for block in self.blocks:
            nn.init.zeros_(block.mix.bias)
        self.again = nn.Linear(4, 4, bias=False)
        self.head = nn.Linear(4, 10, bias=False)
        self.head.weight = self.words.weight

    def forward(self, x):
        h = self.words(x) + self.position_embedding
        for block in self.blocks:
            h = h + block(h).tanh()
        return self.head(self.again(self.again(h * self.gamma)))


class Pictures(nn.Module):
    """A zero bias is dropped, and fresh statistics are stored as the scales and biases."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 1)
        self.bend = nn.PReLU(4)
        self.norm = nn.BatchNorm2d(4)
        self.groups = nn.GroupNorm(2, 4)
        self.head = nn.Linear(16, 2)
        nn.init.zeros_(self.conv.bias)
        nn.init.zeros_(self.head.bias)

    def forward(self, x):
        return self.head(self.groups(self.norm(self.bend(self.conv(x)))).flatten(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 2, num_layers=2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(4, 3, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]


class Buffered(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.randn(4))
        self.register_buffer("filters", torch.randn(4, 4) / 2)
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        return self.head((x - self.mean) @ self.filters)


class StraightThrough(nn.Module):
    def forward(self, x):
        return x + (x.round() - x).detach()


class Detached(nn.Module):
    """With `again`, its head also reads the same values with their gradient."""

    def __init__(self, again):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.head = layers(mix=nn.Linear(4, 4), bend=nn.Tanh())
        self.again = again

    def forward(self, x):
        h = self.first(x)
        return self.head(h.detach()) * (self.head(h) if self.again else h)


class Quantised(nn.Module):
    """A VQ-VAE's straight-through step and its two losses, which all begin with `q - z`."""

    def __init__(self, distance, losses_first):
        super().__init__()
        self.encoder, self.codes = nn.Linear(4, 4), nn.Linear(4, 4)
        self.distance, self.losses_first = distance, losses_first

    def forward(self, x):
        z, q = self.encoder(x), self.codes(x)
        if self.losses_first:
            return self.losses(z, q) + z + (q - z).detach()
        return z + (q - z).detach() + self.losses(z, q)

    def losses(self, z, q):
        if self.distance is not None:
            return self.distance(q, z.detach()) + 0.25 * self.distance(z, q.detach())
        return ((q.detach() - z) ** 2).mean() + 0.25 * ((q - z.detach()) ** 2).mean()


class ActorCritic(nn.Module):
    """The advantage repeats the critic's difference, with a `detach()`."""

    def __init__(self):
        super().__init__()
        self.actor, self.critic = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        value = self.critic(x)
        error = nn.functional.mse_loss(x, value)
        policy = self.actor(x)
        weights = policy.detach()
        error = error + weights
        return error - policy * (x - value.detach())


class Indexed(nn.Module):
    """Looks its input up in a bare parameter."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(10, 4))

    def forward(self, x):
        return self.table[x].sum(1)


class FrozenNorm(nn.Module):
    """As torchvision's FrozenBatchNorm2d, whose weight and bias are buffers."""

    def __init__(self):
        super().__init__()
        for name in ("weight", "bias", "running_mean", "running_var"):
            self.register_buffer(name, torch.rand(4) + 0.5)

    def forward(self, x):
        scale = self.weight * (self.running_var + 1e-5).rsqrt()
        return x * scale + (self.bias - self.running_mean * scale)


class Scaled(nn.Module):
    def __init__(self, first, scale):
        super().__init__()
        self.head = nn.Linear(4, 2)
        self.factor = nn.Parameter(torch.tensor(first))
        self.scale = scale

    def forward(self, x):
        return (self.head(x) * self.scale(self.factor)).tanh()


class ScaledLast(Scaled):
    def forward(self, x):
        return self.head(x) / self.factor


class Blended(Scaled):
    def forward(self, x):
        return self.factor * self.head(x) + (1 - self.factor) * x[:, :2]


class Smoothed(Scaled):
    def forward(self, x):
        labels = x[:, :2].argmax(1)
        losses = nn.functional.cross_entropy(
            self.head(x), labels, reduction="none", label_smoothing=0.1
        )
        return losses[:, None] * self.factor


class Equalised(Scaled):
    def forward(self, x):
        return nn.functional.linear(x, self.head.weight * self.factor, self.head.bias)


class WeighsClasses(Scaled):
    def __init__(self):
        super().__init__(0.5, None)
        self.criterion = nn.CrossEntropyLoss(torch.tensor([1.0, 5.0]), reduction="none")
        self.register_parameter("factor", None)

    def forward(self, x):
        return self.criterion(self.head(x), x[:, :2].argmax(1))[:, None]


class Unbiased(nn.Module):
    """No bias names its matrices, and their nodes' scopes lack the `ModuleDict`."""

    def __init__(self):
        super().__init__()
        mixers = (nn.Linear(4, 4, bias=False) for _ in range(2))
        blocks = (layers(norm=nn.LayerNorm(4), mix=mix) for mix in mixers)
        self.body = nn.ModuleDict({"blocks": nn.ModuleList(blocks)})
        self.head = nn.Linear(4, 2, bias=False)

    def forward(self, x):
        for block in self.body["blocks"]:
            x = x + block(x).tanh()
        return self.head(x)


def adapted():
    return peft.get_peft_model(Unbiased(), peft.LoraConfig(r=2, target_modules=["mix"]))


def normed():
    return layers(first=nn.Linear(4, 4), norm=nn.BatchNorm1d(4), head=nn.Linear(4, 2))


def convolved():
    return layers(
        first=nn.Conv1d(3, 4, 2),
        norm=nn.BatchNorm1d(4),
        bend=nn.Tanh(),
        second=nn.Conv1d(4, 2, 2, bias=False),
        last=nn.BatchNorm1d(2),
    )


def seasoned():
    """Its batch norms have seen data."""
    net = convolved()
    for _ in range(20):
        net(torch.randn(8, 3, 4) + 2)
    return net


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.Tanh(), nn.GroupNorm(2, 4)
        self.tower = nn.Sequential(*layers)

    def forward(self, x):
        return self.tower(x) - self.tower(x.flip(2)) / 2


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        labels = (x[:, 0] > 0).long()
        losses = nn.functional.cross_entropy(self.head(x), labels, reduction="none")
        return losses.sum() / labels.float().sum().clamp(min=1)


def slowly_normed():
    return layers(first=nn.Conv1d(3, 2, 2, bias=False), norm=nn.BatchNorm1d(2, 0.1, 0.3))


def rounded():
    return layers(first=nn.Linear(4, 4), rounded=StraightThrough(), head=nn.Linear(4, 2))


def sequence():
    return layers(encoder=nn.Linear(4, 4), bend=nn.Tanh(), head=nn.Linear(4, 2))


def cumulative():
    return layers(norm=nn.BatchNorm1d(4, momentum=None), head=nn.Linear(4, 2))


def instances():
    return layers(norm=nn.InstanceNorm2d(2, affine=True, track_running_stats=True))


def without_bias_values(net):
    for name, parameter in net.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
    return net


def encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True)
    return layers(encoder=nn.TransformerEncoder(layer, 2), head=nn.Linear(4, 2))


class Decoder(nn.Module):
    """Its layers are clones, unless their matrices are drawn anew, as in `nn.Transformer`."""

    def __init__(self, redraws):
        super().__init__()
        layer = nn.TransformerDecoderLayer(4, 2, 6, 0.0, batch_first=True)
        self.decoder = nn.TransformerDecoder(layer, 2)
        for parameter in self.parameters():
            if redraws and parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)

    def forward(self, x):
        return self.decoder(x, x.tanh())


def cloned():
    conv = nn.Conv1d(2, 2, 1)
    ends = nn.ConvTranspose1d(2, 3, 1), nn.Flatten(), nn.Linear(12, 2)
    net = nn.Sequential(conv, nn.Tanh(), copy.deepcopy(conv), nn.Tanh(), *ends)
    net.unused = nn.Parameter(torch.ones(2))
    return without_bias_values(net)


def renamed_clone():
    """It looks like one layer that is called twice, beside one that is unused."""
    first = without_bias_values(nn.Linear(4, 4))
    return layers(first=first, bend=nn.Tanh(), second=copy.deepcopy(first))


def normed_last():
    return layers(first=nn.Linear(4, 4), norm=nn.BatchNorm1d(4))


class Clamped(nn.Module):
    """Each layer starts at a bound, where the gradient depends on the call."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList(nn.Linear(4, 4) for _ in range(6))
        for part in self.parts:
            nn.init.zeros_(part.bias)
            nn.init.zeros_(part.weight)
        self.hard, self.head = nn.Hardtanh(0.0, 2.0), nn.Linear(4, 2)

    def forward(self, x):
        a, b, c, d, e, f = (part(x + i) for i, part in enumerate(self.parts))
        clamps = a.clamp(min=0) + b.clamp(0, 1) + c.clamp(-0.5, 0.0) + d.clamp(max=0)
        return self.head(clamps + nn.functional.relu6(e) + self.hard(f))


class Positioned(nn.Module):
    """At a fixed length, both kinds of positions are folded into a nameless tensor."""

    def __init__(self, learns):
        super().__init__()
        self.words, self.head, self.learns = nn.Embedding(10, 8), nn.Linear(8, 2), learns
        if learns:
            self.places = nn.Embedding(6, 8)
        else:
            angles = torch.arange(6)[:, None] / 10.0 ** torch.arange(4)
            self.register_buffer("waves", torch.cat([angles.sin(), angles.cos()], 1))

    def forward(self, x):
        places = self.places(torch.arange(3)) if self.learns else self.waves[:3]
        return self.head((self.words(x) + places).tanh())


def tied_layers(bias):
    first, second = nn.Linear(4, 4, bias), nn.Linear(4, 4, bias)
    second.weight = first.weight
    return layers(first=first, bend=nn.Tanh(), second=second)


def tied_recurrences():
    net = Stacked(nn.GRU(4, 4, batch_first=True), nn.GRU(4, 4, batch_first=True))
    net[1].weight_hh_l0 = net[0].weight_hh_l0
    return net


class Stacked(nn.Sequential):
    def forward(self, x):
        return self[1](self[0](x)[0])[0]


def copied_layers():
    """A bias shows that the towers are copies, and their numbers that the blocks are."""
    tower = layers(biased=nn.Linear(4, 4), plain=nn.Linear(4, 4, bias=False), bend=nn.Tanh())
    block = layers(mix=nn.Linear(4, 4, bias=False), bend=nn.Tanh())
    blocks = nn.Sequential(block, copy.deepcopy(block))
    return layers(left=tower, right=copy.deepcopy(tower), blocks=blocks)


# The model, the shape of a sample (tokens if it has one axis of 3), and its exporters.
class Attending(nn.Module):
    """The parts of each input projection are folded, and the last matrix is the embedding."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 4)
        self.words.weight.data *= 0.3
        self.packed = nn.MultiheadAttention(4, 2, batch_first=True)
        self.narrow = nn.MultiheadAttention(4, 2, kdim=2, vdim=3, batch_first=True)

    def forward(self, x):
        h = self.words(x)
        q = h.tanh()
        h = self.packed(q, q, h)[0]
        h = self.narrow(h, q[..., :2], q[..., :3])[0]
        return nn.functional.linear(h, self.words.weight)


class Reaching(nn.Module):
    """The scopes of its layers lack `inner`, which is never called."""

    def __init__(self):
        super().__init__()
        self.inner = layers(first=nn.Linear(4, 4), second=nn.Linear(4, 4, bias=False))

    def forward(self, x):
        return self.inner.second(self.inner.first(x))


class UnbiasedAttention(nn.MultiheadAttention):
    def __init__(self):
        super().__init__(4, 2, bias=False, batch_first=True)

    def forward(self, x):
        return super().forward(x, x, x)[0]


class Branches(nn.Module):
    """Both read one tensor. `spare` is never called."""

    def __init__(self, first, second):
        super().__init__()
        self.body, self.spare = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4))
        self.first, self.second = first, second

    def forward(self, x):
        h = self.body(x).tanh()
        return torch.cat([self.first(h), self.second(h)], 1)


def twin_heads(start):
    return Branches(*(nn.Sequential(start(), nn.Dropout(0), nn.Linear(4, 2)) for _ in range(2)))


def cloned_heads():
    head = nn.Sequential(nn.Linear(4, 2), nn.ReLU())
    return Branches(head, copy.deepcopy(head))


class StackedBranches(Branches):
    def forward(self, x):
        h = self.body(x).tanh()
        return torch.stack([self.first(h), self.second(h)], 1).sum(1)


class Taught(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = nn.Linear(4, 2)
        self.teacher = copy.deepcopy(self.student)

    def forward(self, x):
        return self.teacher(x).detach() * self.student(x)


class Repeating(Branches):
    def forward(self, x):
        h = self.first(x)
        return self.body(x * h[:, :1] + x.tanh() * (1 - h[:, :1]))


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x * self.weight


class Halved(Scaled):
    """The literal or the parameter comes first."""

    def forward(self, x):
        first, second = (0.5, self.factor) if self.scale else (self.factor, 0.5)
        return self.head(x * first).tanh() + (x * second)[:, :2]


class Capped(Scaled):
    def forward(self, x):
        return self.head(x).clamp(max=self.factor)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.cls_token, self.dist_token = (nn.Parameter(torch.zeros(1, 4)) for _ in range(2))

    def forward(self, x):
        tokens = [token.expand(x.shape[0], -1) for token in (self.cls_token, self.dist_token)]
        return torch.cat([*tokens, x], 1)


class Tying(nn.Module):
    """All places start with the same score."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 2)
        nn.init.zeros_(self.head.weight)

    def forward(self, x):
        scores = self.head(x)
        return scores.max(1).values + scores.min(1, keepdim=True).values[:, 0] * 2 + scores.amax(1)


class Saturated(Scaled):
    def forward(self, x):
        return nn.functional.logsigmoid(self.head(x) - 200) / 200


def saturated():
    net = Saturated(0.5, None)
    net.register_parameter("factor", None)
    return net


def one_output():
    return without_bias_values(layers(a=nn.Linear(4, 4), act=nn.Tanh(), head=nn.Linear(4, 1)))


class Formula(nn.Module):
    """A function of a linear layer's result, a parameter and a buffer."""

    def __init__(self, formula, shape, buffer=None):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.weight = nn.Parameter(torch.randn(shape) / 4)
        self.register_buffer("fixed", buffer)
        self.formula = formula

    def forward(self, x):
        return self.formula(self.first(x), self.weight, self.fixed)


def scaled_without_gradient(h, weight, _):
    with torch.no_grad():
        scale = h.abs().amax(1, keepdim=True)
    return h / scale * weight


def chosen_without_gradient(h, weight, _):
    with torch.no_grad():
        is_likely = h.softmax(1) > 0.25
    return h * is_likely + weight


def masked_convolution(h, weight, mask):
    return nn.functional.conv2d(h[:, None, None], weight * mask)


def standardised_convolution(h, weight, _):
    rows = nn.functional.batch_norm(weight.reshape(1, 2, -1), None, None, training=True)
    return nn.functional.conv2d(h[:, None, None], rows.reshape_as(weight))


def scaled_transposed_convolution(h, weight, _):
    return nn.functional.conv_transpose1d(h[:, None], weight * 0.2)


def biased_scores(h, table, offsets):
    return (h @ h.transpose(1, 2))[:, None] / 2 + table[offsets].permute(2, 0, 1)[None]


class SharedBias(nn.Module):
    """A bias beside a layer that has none, or that takes this one as BERT's decoder does."""

    def __init__(self, is_tied):
        super().__init__()
        self.decoder = nn.Linear(4, 4, bias=False)
        self.bias = nn.Parameter(torch.randn(4))
        if is_tied:
            self.decoder.bias = self.bias

    def forward(self, x):
        return self.decoder(x) + self.bias if self.decoder.bias is None else self.decoder(x)


class ResponseNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(4)), nn.Parameter(torch.zeros(4))

    def forward(self, x):
        return x + torch.addcmul(self.bias.view(1, 4), self.weight.view(1, 4), x.tanh())


OFFSETS = torch.arange(4)[:, None] - torch.arange(4) + 3
FORMULAS = {
    "symmetric": (lambda h, w, _: h @ (w + w.t()), (4, 4)),
    "extended": (lambda h, w, old: h @ torch.cat([old, w]), (1, 4), torch.eye(3, 4)),
    "overlapping": (lambda h, w, _: (h * w[1:]).tanh() + h * w[:-1], (5,)),
    "halves": (lambda h, w, _: (h * w[4:]).tanh() + h * w[:4], (8,)),
    "repeated": (lambda h, w, _: h * w.repeat(2), (2,)),
    "toeplitz": (lambda h, w, offsets: h @ w[offsets], (7,), OFFSETS),
    "masked": (masked_convolution, (2, 1, 1, 3), torch.tensor([1.0, 1, 0])),
    "recurring": (lambda h, w, _: ((h @ w[0]).tanh() @ w[1]).tanh() @ w[0], (2, 4, 4)),
    "elements": (lambda h, w, _: h * w[0] + w[1], (2,)),
    "standardised": (standardised_convolution, (2, 1, 1, 3)),
    "one_plus": (lambda h, w, _: h * (1.0 + w), (4,)),
    "unscaled": (scaled_without_gradient, (4,)),
    "chosen": (chosen_without_gradient, (4,)),
}
MODELS = {
    **{name: (partial(Formula, *parts), (4,), ["dynamo"]) for name, parts in FORMULAS.items()},
    "response": (lambda: layers(first=nn.Linear(4, 4), norm=ResponseNorm()), (4,), ["dynamo"]),
    "transposed": (
        partial(Formula, scaled_transposed_convolution, (1, 2, 3)),
        (4,),
        ["torchscript"],
    ),
    "relative": (lambda: Formula(biased_scores, (7, 2), OFFSETS), (4, 4), ["torchscript"]),
    "outer_bias": (lambda: layers(head=SharedBias(False)), (3, 4), ["torchscript"]),
    "tied_bias": (lambda: layers(head=SharedBias(True)), (3, 4), ["torchscript"]),
    "exponent": (
        lambda: Formula(lambda h, w, _: h.sigmoid() ** (w + 2), (1,)),
        (4,),
        ["torchscript"],
    ),
    "one_output": (one_output, (3, 4), ["dynamo"]),
    "one_group": (
        lambda: layers(a=nn.Conv1d(3, 1, 1), norm=nn.GroupNorm(1, 1)),
        (3, 4),
        ["dynamo"],
    ),
    "tying": (Tying, (3, 4), ["dynamo"]),
    "saturated": (saturated, (4,), ["dynamo", "torchscript"]),
    "tokens": (lambda: nn.Sequential(Tokens(), nn.Linear(12, 2)), (4,), ["dynamo"]),
    "stacked_norms": (lambda: StackedBranches(nn.LayerNorm(4), nn.LayerNorm(4)), (4,), ["dynamo"]),
    "taught": (Taught, (4,), ["dynamo"]),
    "repeating": (lambda: Repeating(nn.Sequential(nn.Linear(4, 4)), None), (4,), ["dynamo"]),
    "gain": (lambda: layers(a=nn.Linear(4, 4), gain=Gain(), b=nn.Linear(4, 2)), (4,), ["dynamo"]),
    "literal_first": (lambda: Halved(0.5, True), (4,), ["dynamo"]),
    "literal_last": (lambda: Halved(0.5, False), (4,), ["dynamo"]),
    "capped": (lambda: Capped(0.3, None), (4,), ["torchscript"]),
    "twin_norms": (lambda: twin_heads(lambda: nn.LayerNorm(4)), (4,), ["dynamo", "unoptimised"]),
    "twin_activations": (lambda: twin_heads(nn.ReLU), (4,), ["dynamo"]),
    "cloned_heads": (cloned_heads, (4,), ["dynamo"]),
    "language": (Language, (3,), EXPORTERS),
    "pictures": (Pictures, (2, 2, 2), ["dynamo", "torchscript"]),
    "recurrent": (Recurrent, (3, 4), ["dynamo", "torchscript"]),
    "buffered": (Buffered, (4,), ["dynamo", "torchscript"]),
    "sequence": (sequence, (3, 4), ["dynamo", "torchscript"]),
    "unbiased": (Unbiased, (3, 4), ["torchscript"]),
    "adapted": (adapted, (3, 4), ["torchscript"]),
    "rounded": (rounded, (4,), ["dynamo", "unoptimised"]),
    "detached": (lambda: Detached(again=False), (4,), ["dynamo"]),
    "detached_twin": (lambda: Detached(again=True), (4,), ["dynamo", "unoptimised"]),
    "vq_means_first": (lambda: Quantised(None, True), (4,), ["dynamo"]),
    "vq_means_last": (lambda: Quantised(None, False), (4,), ["dynamo", "unoptimised"]),
    "vq_mse_first": (lambda: Quantised(nn.functional.mse_loss, True), (4,), ["dynamo"]),
    "vq_mse_last": (lambda: Quantised(nn.functional.mse_loss, False), (4,), ["dynamo"]),
    "advantage": (ActorCritic, (4,), ["dynamo", "unoptimised"]),
    "indexed": (Indexed, (3,), ["dynamo"]),
    "frozen": (lambda: layers(first=nn.Linear(4, 4), norm=FrozenNorm()), (4,), ["torchscript"]),
    "cumulative": (cumulative, (4,), ["unoptimised"]),
    "instances": (instances, (2, 2, 2), ["unoptimised"]),
    "temperature": (lambda: Scaled(0.5, torch.exp), (4,), ["dynamo", "unoptimised"]),
    "unit_scale": (lambda: Scaled(1.0, lambda factor: factor), (4,), ["dynamo"]),
    "unit_last": (lambda: ScaledLast(1.0, None), (4,), ["dynamo"]),
    "blended": (lambda: Blended(0.5, None), (4,), ["dynamo", "unoptimised"]),
    "equalised": (lambda: Equalised(0.5, None), (4,), ["torchscript"]),
    "weighted": (WeighsClasses, (4,), ["torchscript"]),
    "convolved": (convolved, (3, 4), ["dynamo", "torchscript"]),
    "seasoned": (seasoned, (3, 4), ["dynamo", "torchscript"]),
    "siamese": (Siamese, (3, 4), ["torchscript"]),
    "summing": (Summing, (4,), ["dynamo"]),
    "slowly_normed": (slowly_normed, (3, 4), ["dynamo"]),
    "low_rank": (lambda: layers(base=adapted(), head=nn.LazyLinear(2)), (3, 4), ["dynamo"]),
    "counted": (
        lambda: Formula(lambda h, w, _: (h * w).square().sum() / len(h), (4,)),
        (4,),
        ["torchscript"],
    ),
    "normed": (normed, (4,), ["dynamo"]),
    "smoothed": (lambda: Smoothed(0.5, None), (4,), ["dynamo"]),
    "clamped": (Clamped, (4,), EXPORTERS),
    "strictly_clamped": (Clamped, (4,), EXPORTERS),
    "tied": (lambda: tied_layers(bias=True), (3, 4), ["torchscript"]),
    "tied_unbiased": (lambda: tied_layers(bias=False), (3, 4), ["torchscript"]),
    "tied_recurrent": (tied_recurrences, (3, 4), ["torchscript"]),
    "copied": (copied_layers, (3, 4), ["torchscript"]),
    "positioned": (lambda: Positioned(learns=True), (3,), ["torchscript"]),
    "sinusoidal": (lambda: Positioned(learns=False), (3,), ["torchscript"]),
    "attending": (Attending, (3,), ["torchscript"]),
    "reaching": (Reaching, (3, 4), ["torchscript"]),
    "unbiased_attention": (UnbiasedAttention, (3, 4), ["torchscript"]),
    "bare_encoder": (encoder, (3, 4), ["dynamo"]),
    "bare_decoder": (lambda: Decoder(redraws=True), (3, 4), ["dynamo"]),
    "bare_merged": (lambda: Decoder(redraws=False), (3, 4), ["dynamo"]),
    "bare_cloned": (cloned, (2, 4), ["dynamo"]),
    "bare_renamed": (renamed_clone, (4,), ["dynamo"]),
    "bare_normed": (normed, (4,), ["dynamo"]),
    "bare_normed_last": (normed_last, (4,), ["dynamo"]),
}
