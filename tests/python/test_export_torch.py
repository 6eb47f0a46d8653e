"""`tutti.export_torch`, judged by training the same module in PyTorch."""

import copy
import math
import random
from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tutti
from build_folder import BIN

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

STEPS, BATCH, RATE = 4, 6, 0.1


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TUTTI_PROGRAM", str(BIN / "tutti"))
    torch.set_num_threads(1)
    torch.manual_seed(0)


class Net(nn.Module):
    """A module from a function of itself and its input, and from its members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def train(x, y, ranks=1, **keys):
    np.save("x.npy", x.numpy())
    np.save("y.npy", y.numpy())
    config = {
        "model": {"onnx": "net.onnx"},
        "data": {"train": {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}},
        "loss": "mse",
        "optimizer": {"name": "sgd", "lr": RATE, "weight_decay": 0.01},
        "train": {"steps": STEPS, "batch_size": len(x), "threads": 1},
        "log": {"every": 1},
    }
    return tutti.train(config, keys, ranks=ranks, quiet=True)


def assert_trains_alike(module, example, x, ranks=1):
    """`x` may differ from the example in its batch and its lengths."""
    tutti.export_torch(module, example, "net.onnx")
    y = torch.randn_like(copy.deepcopy(module)(x))
    run = train(x, y, ranks)
    loaded = copy.deepcopy(module)
    loaded.load_state_dict(run.state_dict(), strict=True)

    optimizer = torch.optim.SGD(module.parameters(), RATE, weight_decay=0.01)
    for _ in range(STEPS):
        optimizer.zero_grad()
        functional.mse_loss(module(x), y).backward()
        optimizer.step()
    for name, tensor in module.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            torch.testing.assert_close(
                loaded.state_dict()[name], tensor, atol=1e-5, rtol=1e-4, msg=name
            )
    return run


def test_frozen_tied_unused_and_detached_weights_train_as_in_pytorch():
    def forward(self, x):
        h = self.frozen(self.words(x)) * self.scale + self.table[self.order]
        with torch.no_grad():
            target = self.teacher(h)
        h = h + 0.1 * (h.detach() - target) * h.data + self.shared(self.again(h))
        return self.head(h.tanh() * self.temperature.exp())

    shared = nn.Linear(4, 4)
    module = Net(
        forward,
        words=nn.Embedding(9, 4, padding_idx=0),
        frozen=nn.Linear(4, 4).requires_grad_(False),
        teacher=nn.Linear(4, 4),
        unused=nn.Linear(2, 2),
        shared=shared,
        again=shared,
        head=nn.Linear(4, 9),
        temperature=nn.Parameter(torch.zeros(())),
        scale=nn.Buffer(torch.ones(4)),
        table=nn.Buffer(torch.randn(4), persistent=False),
        order=nn.Buffer(torch.tensor([2, 0, 3, 1])),
        flags=nn.Buffer(torch.tensor([True, False])),
    )
    module.head.weight = module.words.weight
    x = torch.randint(9, (BATCH, 7))
    run = assert_trains_alike(module, x[:1, :5], x, ranks=2)
    assert run.state_dict()["order"].dtype == torch.int64


def test_a_tie_has_the_gradient_of_the_call_that_made_it():
    def forward(self, x):
        a, b, c, d = self.zeros(x).chunk(4, 1)
        clamps = a.clamp(0, 1) + b.clamp(max=0.0)
        return self.head(clamps + functional.hardtanh(c, 0.0, 1.0) + d.maximum(torch.zeros(2)))

    module = Net(forward, zeros=nn.Linear(3, 8), head=nn.Linear(2, 2))
    for parameter in module.zeros.parameters():
        nn.init.zeros_(parameter)
    x = torch.randn(BATCH, 3)
    assert_trains_alike(module, x, x)


def test_the_config_and_the_trained_file_know_what_is_frozen():
    module = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3))
    module[:2].requires_grad_(False)
    x = torch.randn(BATCH, 3)
    tutti.export_torch(module, x, "net.onnx")

    def changed(before, run):
        return {name for name, new in run.state_dict().items() if not new.equal(before[name])}

    first = train(x, -x, **{"model.train": "1.bias"})
    assert changed(module.state_dict(), first) == {"1.bias", "2.weight", "2.bias"}
    second = train(x, -x, output="again", model={"onnx": first.folder / "model.onnx"})
    assert changed(first.state_dict(), second) == {"2.weight", "2.bias"}


def test_each_kind_of_batch_norm_keeps_its_statistics_as_in_pytorch():
    module = nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4, momentum=0.3),
        nn.Tanh(),
        nn.BatchNorm2d(4).requires_grad_(False),
        nn.Tanh(),
        nn.BatchNorm2d(4).eval(),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.Flatten(),
        nn.BatchNorm1d(36, affine=False),
    )
    x = torch.randn(BATCH, 2, 5, 5)
    module(x)
    run = assert_trains_alike(module, x[:1], x)
    assert run.state_dict()["1.num_batches_tracked"].equal(torch.tensor(1))


def test_recurrent_and_attention_layers_take_other_lengths():
    def forward(self, x):
        y, (_, cell) = self.lstm(x)
        y = self.rnn(self.gru(y.transpose(0, 1))[0])[0].transpose(0, 1)
        return self.encoder(y).mean(1) + cell[-1]

    module = Net(
        forward,
        lstm=nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True),
        gru=nn.GRU(8, 4),
        rnn=nn.RNN(4, 4, bias=False),
        encoder=nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
    )
    x = torch.randn(BATCH, 9, 3)
    assert_trains_alike(module, x[:2, :5], x)


def drop_path(x, p):
    return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(1 - p).div_(1 - p)


def floored_drop_path(x, p):
    mask = 1 - p + torch.rand(x.shape[0], 1, 1, 1)
    mask.floor_()
    return x.div(1 - p) * mask


def attend(x, p):
    return functional.scaled_dot_product_attention(x, x, x, dropout_p=p)


DROPOUTS = {
    "plain": lambda x, p: functional.dropout(x, p, p > 0),
    "in place": lambda x, p: functional.dropout(x.clone(), p, p > 0, inplace=True),
    "1d": lambda x, p: functional.dropout1d(x.flatten(2), p, p > 0),
    "2d": lambda x, p: functional.dropout2d(x, p, p > 0),
    "3d": lambda x, p: functional.dropout3d(x.unsqueeze(2), p, p > 0),
    "alpha": lambda x, p: functional.alpha_dropout(x, p, p > 0),
    "feature alpha": lambda x, p: functional.feature_alpha_dropout(x, p, p > 0),
    "attention": attend,
    "drop path": lambda x, p: drop_path(x, p) if p else x,
    "floored drop path": lambda x, p: floored_drop_path(x, p) if p else x,
}


def test_every_kind_of_dropout_has_its_distribution_and_is_off_in_evaluation():
    """The square of a sample's sum tells dropping elements from dropping channels or samples."""

    def forward(self, x):
        dropped = [drop(x + self.shift, 0.3 * self.training) for drop in DROPOUTS.values()]
        return torch.stack([y.flatten(1).mean(1).square() for y in dropped], 1) * self.gains

    module = Net(
        forward, shift=nn.Buffer(torch.ones(())), gains=nn.Parameter(torch.ones(len(DROPOUTS)))
    )
    x, y = torch.zeros(40_000, 2, 2, 2), torch.zeros(40_000, len(DROPOUTS))
    tutti.export_torch(module, torch.randn(2, 2, 2, 2), "net.onnx")
    run = train(x, y, **{"train.steps": 1, "optimizer.weight_decay": 0})
    functional.mse_loss(module(x), y).backward()
    gradient = (1 - run.state_dict()["gains"]) / RATE
    torch.testing.assert_close(gradient, module.gains.grad, atol=0, rtol=0.04)

    x = torch.randn(3, 2, 2, 2)
    (outputs,) = onnxruntime.InferenceSession("net.onnx").run(None, {"x": x.numpy()})
    np.testing.assert_allclose(outputs, module.eval()(x).detach(), 1e-4)


def test_a_dict_goes_in_and_the_models_own_loss_comes_out():
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 4)

        def forward(self, features, labels=None, smoothing=0.0):
            logits = self.fc(features)
            loss = functional.cross_entropy(logits, labels, label_smoothing=smoothing)
            return OrderedDict(loss=loss, logits=logits, cache=object())

    module = Classifier()
    x, y = torch.randn(BATCH, 3), torch.tensor([0, 1, -100, 3, 2, 1])
    tutti.export_torch(module, {"labels": y, "features": x, "smoothing": 0.2}, "net.onnx")
    keys = {"data.train.inputs": {"features": "x.npy"}, "data.train.targets": {"labels": "y.npy"}}
    run = train(x, y, ranks=2, loss={"name": "model", "output": "loss"}, **keys)
    assert run.metrics["loss"][0] == pytest.approx(module(x, y, 0.2)["loss"].item(), 1e-5)


LOSSES = {
    "selected": lambda z, y: functional.cross_entropy(z[y >= 0], y[y >= 0]),
    "weighted and smoothed": lambda z, y: functional.cross_entropy(
        z, y, torch.tensor([1, 2, 0.5, 3]), label_smoothing=0.2
    ),
    "probabilities": lambda z, y: functional.cross_entropy(
        z, (y[:, None].clamp(min=0) * torch.arange(4.0)).softmax(1), label_smoothing=0.1
    ),
    "clamped": lambda z, y: z[y >= 0].clamp(min=0).mean(),
    "masked_select": lambda z, y: z.square().masked_select((y >= 0)[:, None]).mean(),
    "distribution": lambda z, y: (
        -torch.distributions.Normal(z[:, 0], z[:, 1].exp()).log_prob(y.clamp(min=0).float()).mean()
    ),
    "small numbers": lambda z, y: 1e7 * ((1e-7 * z * z).log1p() + (1e-7 * z).expm1()).mean(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_that_pytorchs_exporter_cannot_write_trains_as_in_pytorch(name):
    class Model(nn.Linear):
        def forward(self, features, labels):
            return LOSSES[name](super().forward(features), labels)

    module = Model(3, 4)
    x, y = torch.randn(BATCH, 3), torch.tensor([0, 1, 3, -100, 2, -100])
    tutti.export_torch(module, (x, y), "net.onnx")
    keys = {"data.train.inputs": {"features": "x.npy"}, "data.train.targets": {"labels": "y.npy"}}
    run = train(x, y, ranks=2, loss="model", **keys)
    optimizer = torch.optim.SGD(module.parameters(), RATE, weight_decay=0.01)
    for _ in range(STEPS):
        optimizer.zero_grad()
        module(x, y).backward()
        optimizer.step()
    torch.testing.assert_close(run.state_dict(), dict(module.state_dict()), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("mode", ["mean", "sum", "max"])
def test_an_embedding_bag_leaves_its_padding_out(mode):
    x = torch.randint(3, (BATCH, 4))
    x[0] = 0
    assert_trains_alike(nn.EmbeddingBag(3, 2, mode=mode, padding_idx=0), x, x)


def test_the_module_and_the_random_state_are_left_as_they_were():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()).bfloat16().eval()
    before, x = copy.deepcopy(module.state_dict()), torch.randn(4, 3).bfloat16()
    state = torch.get_rng_state()
    with torch.no_grad():
        tutti.export_torch(module, x, "net.onnx")
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert not any(part.training for part in module.modules())
    assert all(weight.grad is None for weight in module.parameters())
    assert torch.equal(torch.get_rng_state(), state)
    assert list(Path().iterdir()) == [Path("net.onnx")]


def test_a_length_beyond_a_branch_is_refused():
    module = Net(lambda self, x: self.fc(x if x.shape[1] <= 8 else -x), fc=nn.Linear(2, 2))
    tutti.export_torch(module, torch.randn(2, 5, 2), "net.onnx")
    with pytest.raises(tutti.Error, match="only for sizes up to 8 on axis 1"):
        train(torch.randn(BATCH, 9, 2), torch.randn(BATCH, 9, 2))


@pytest.mark.parametrize("is_other", [lambda n: n % 2, lambda n: n == 17, lambda n: n == 1])
def test_a_length_that_the_module_branches_on_is_fixed(is_other):
    module = Net(lambda self, x: self.fc(-x if is_other(x.shape[1]) else x), fc=nn.Linear(2, 2))
    with pytest.warns(UserWarning, match="only the example's lengths"):
        tutti.export_torch(module, torch.randn(2, 6, 2), "net.onnx")
    assert onnxruntime.InferenceSession("net.onnx").get_inputs()[0].shape == ["batch", 6, 2]


def test_equal_lengths_that_the_module_compares_are_fixed():
    class Pair(nn.Linear):
        def forward(self, a, b):
            return super().forward(a.mean(1) if a.shape[1] > b.shape[1] else b.mean(1))

    with pytest.warns(UserWarning, match="only the example's lengths"):
        tutti.export_torch(Pair(2, 2), (torch.randn(2, 6, 2), torch.randn(2, 6, 2)), "net.onnx")


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return -gradient


def hooked(layer):
    layer.weight.register_hook(torch.zeros_like)
    return layer


def noisy(self, x):
    return self.fc(x * (torch.rand_like(x) > 0.1) if self.training else x)


def clipped(self, x):
    y = self.fc(x)
    y.register_hook(lambda gradient: gradient.clamp(-1e6, 1e6))
    return y


def warming_up(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return self.fc(x) * (1 if self.calls < 100 else 2)


def ghost_batch_norm(self, x):
    return torch.cat([self.norm(part) for part in self.fc(x).chunk(math.ceil(x.shape[0] / 16))])


REFUSED = {
    "Reversal has a custom": lambda fc: Net(lambda m, x: Reversal.apply(m.fc(x)), fc=fc),
    "sets a hook": lambda fc: Net(clipped, fc=fc),
    "'calls' changes": lambda fc: Net(warming_up, fc=fc),
    "Python's or NumPy's": lambda fc: Net(lambda m, x: m.fc(x) * (random.random() < 2), fc=fc),
    "another way at 16": lambda fc: Net(lambda m, x: m.fc(x if x.shape[0] < 16 else -x), fc=fc),
    "another way at 17": lambda fc: Net(ghost_batch_norm, fc=fc, norm=nn.BatchNorm1d(3)),
    "in evaluation, tutti and": lambda fc: Net(lambda m, x: m.fc(x) * (1 + m.training), fc=fc),
    "in training only": lambda fc: Net(noisy, fc=fc),
    "writes to .*_u": nn.utils.parametrizations.spectral_norm,
    "a hook on its gradient": hooked,
    "PyTorch cannot export": lambda fc: Net(lambda m, x: m.fc(x if x.sum() > 0 else -x), fc=fc),
    "batch size into a Python int": lambda fc: Net(lambda m, x: sum(map(m.fc, x)), fc=fc),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_train_differently_is_refused_and_nothing_is_written(message):
    Path("net.onnx").write_text("an earlier file")
    with pytest.raises(tutti.Error, match=message):
        tutti.export_torch(REFUSED[message](nn.Linear(3, 3)), torch.randn(4, 3), "net.onnx")
    assert [file.read_text() for file in Path().iterdir()] == ["an earlier file"]


@pytest.mark.parametrize("opset", [20, 23])
@pytest.mark.filterwarnings("ignore:Exporting a model while it is in training mode")
def test_pytorchs_own_export_keeps_the_dropout_in_attention(opset):
    def attend(net, x):
        return functional.scaled_dot_product_attention(net.queries(x), x, x, dropout_p=0.5)

    module = Net(attend, queries=nn.Linear(4, 4))
    x, y = torch.randn(64, 2, 5, 4), torch.zeros(64, 2, 5, 4)
    torch.onnx.export(module, (x,), "net.onnx", opset_version=opset, verbose=False)
    run = train(x, y, optimizer={"lr": 0}, train={"steps": 20})
    theirs = np.mean([module(x).square().mean().item() for _ in range(20)])
    assert run.metrics["loss"].mean() == pytest.approx(theirs, rel=0.05)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_fixed_filter_stays_fixed_where_pytorch_folds_a_norm_into_it(dynamo):
    edges = Net(lambda net, x: functional.conv2d(x, net.sobel))
    sobel = torch.tensor([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]])
    edges.register_buffer("sobel", torch.stack([sobel, sobel.T])[:, None])
    module = nn.Sequential(edges, nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 1))
    x, y = torch.randn(BATCH, 1, 4, 4), torch.randn(BATCH, 1)
    torch.onnx.export(module.eval(), (x,), "net.onnx", dynamo=dynamo, verbose=False)
    if dynamo:
        torch.testing.assert_close(train(x, y).state_dict()["0.sobel"], edges.sobel)
    else:
        with pytest.raises(tutti.Error, match="parameters or buffers"):
            train(x, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "weight", [lambda net: net.out.weight * net.mask, lambda net: net.table.weight[1:]]
)
def test_a_weight_that_the_older_exporter_masked_or_sliced_needs_a_key(weight):
    def score(net, x):
        return functional.linear(net.table(x), weight(net), net.out.bias)

    module = Net(score, table=nn.Embedding(7, 6), out=nn.Linear(6, 6))
    module.register_buffer("mask", torch.ones(6, 6).tril())
    x = torch.randint(7, (BATCH, 3))
    torch.onnx.export(module, (x,), "net.onnx", dynamo=False)
    with pytest.raises(tutti.Error, match="parameters or buffers"):
        train(x, torch.zeros(BATCH, 3, 6))


@pytest.mark.filterwarnings("ignore")
def test_a_detach_that_pytorchs_optimiser_drops_from_a_loop_is_noticed():
    class Summing(nn.Linear):
        def forward(self, x):
            total = 0
            for _ in range(3):
                x = super().forward(x).tanh()
                total = total + x.detach()
            return x + total

    x = torch.randn(BATCH, 4)
    torch.onnx.export(Summing(4, 4), (x,), "net.onnx", verbose=False)
    with pytest.raises(tutti.Error, match="dropped a detach"):
        train(x, x)
