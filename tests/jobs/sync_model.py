"""The synchronisation modes and the codecs, in NumPy and float64, for an MLP with one hidden layer.

It follows docs/synchronisation.md and the papers, and shares nothing with tutti's code. Every
replica's weights are one flat vector.
"""

from itertools import pairwise

import numpy as np

NAMES = ["1.weight", "1.bias", "3.weight", "3.bias"]


class Network:
    def __init__(self, tensors):
        self.shapes = [tensors[name].shape for name in NAMES]
        self.starts = np.cumsum([0] + [tensors[name].size for name in NAMES])

    def flat(self, tensors):
        return np.concatenate([tensors[name].ravel() for name in NAMES]).astype(np.float64)

    def gradient(self, flat, x, labels):
        """Of the mean cross-entropy."""
        pieces = np.split(flat, self.starts[1:-1])
        w1, b1, w2, b2 = (p.reshape(shape) for p, shape in zip(pieces, self.shapes, strict=True))
        hidden = np.maximum(x @ w1.T + b1, 0)
        odds = np.exp(hidden @ w2.T + b2)
        d_logits = (odds / odds.sum(1, keepdims=True) - np.eye(len(b2))[labels]) / len(x)
        d_hidden = d_logits @ w2 * (hidden > 0)
        parts = [d_hidden.T @ x, d_hidden.sum(0), d_logits.T @ hidden, d_logits.sum(0)]
        return np.concatenate([part.ravel() for part in parts])


def rounded(x, bits):
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.rint(mantissa * 2**bits), exponent - bits)


class Codec:
    """Averages elements `begin` to `end` of the replicas' vectors, given as rows."""

    def __init__(self, settings, network, begin, end, factors):
        self.settings = settings
        self.residuals = 0
        self.matrices = []
        for name, shape, start in zip(NAMES, network.shapes, network.starts, strict=False):
            if settings["name"] != "powersgd" or len(shape) < 2:
                continue
            width = shape[1]
            rows = [r for r in range(shape[0]) if begin <= start + r * width <= end - width]
            if rows and 2 * settings["rank"] * (len(rows) + width) <= len(rows) * width:
                first = start + rows[0] * width - begin
                q = factors[f"sync.powersgd.{name}.{rows[0]}"].T.astype(np.float64)
                self.matrices.append([slice(first, first + len(rows) * width), q])

    def mean(self, rows):
        name = self.settings["name"]
        if name == "none":
            return rows.mean(0)
        if name in ("fp16", "bf16"):
            bits = 11 if name == "fp16" else 8
            return rounded(rounded(rows, bits).sum(0), bits) / len(rows)
        wanted = rows + self.residuals
        coders = {
            "2bit": self.two_bit,
            "powersgd": self.low_rank,
            "sparseloco": self.sparse_two_bit,
        }
        sent = coders.get(name, self.sparse)(wanted)
        self.residuals = (wanted - sent) * self.settings.get("decay", 1)
        return sent.mean(0)

    def sparse(self, rows):
        sent = np.zeros_like(rows)
        for row, out in zip(rows, sent, strict=True):
            chosen = np.argsort(-abs(row), kind="stable")[
                : int(self.settings["ratio"] * len(row) + 0.5)
            ]
            out[chosen] = row[chosen]
        return sent * (abs(sent) >= self.settings.get("threshold", 0))

    def sparse_two_bit(self, rows):
        """For up to 256 entries, which are one block."""
        sent = self.sparse(rows)
        for row in sent:
            sizes = abs(row)
            is_large = sizes > sizes[sizes > 0].mean()
            for chosen in (is_large, ~is_large & (sizes > 0)):
                row[chosen] = np.sign(row[chosen]) * sizes[chosen].mean()
        return sent

    def two_bit(self, rows):
        threshold = self.settings["threshold"]
        return np.sign(rows) * threshold * (abs(rows) >= threshold)

    def low_rank(self, rows):
        sent = rows.copy()
        for matrix in self.matrices:
            place, q = matrix
            m = rows[:, place].reshape(len(rows), -1, len(q))
            p = np.linalg.qr((m @ q).sum(0))[0]
            own_q = m.transpose(0, 2, 1) @ p
            sent[:, place] = (p @ own_q.transpose(0, 2, 1)).reshape(len(rows), -1)
            matrix[1] = own_q.sum(0)
        return sent


class Fragment:
    def __init__(self, begin, end, codec):
        self.place = slice(begin, end)
        self.codec = codec
        self.momentum = 0
        self.lands_at = None

    def send(self, weights, rate, momentum):
        self.sent = weights[:, self.place].copy()
        pseudo_gradient = -self.codec.mean(self.sent - self.anchor)
        self.momentum = momentum * self.momentum + pseudo_gradient
        self.anchor = self.anchor - rate * (pseudo_gradient + momentum * self.momentum)

    def land(self, weights, step):
        if self.lands_at == step:
            weights[:, self.place] += self.anchor - self.sent
            self.lands_at = None


class Optimizer:
    """SGD with momentum, or Adam. Its state has a row for each replica."""

    def __init__(self, settings):
        self.settings = settings
        self.is_adam = settings["name"] == "adam"
        self.mean = self.mean_square = self.steps = 0

    def direction(self, gradients):
        if not self.is_adam:
            self.mean = self.settings["momentum"] * self.mean + gradients
            return self.mean
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradients
        self.mean_square = 0.999 * self.mean_square + 0.001 * gradients**2
        size = np.sqrt(self.mean_square / (1 - 0.999**self.steps)) + self.settings["eps"]
        return self.mean / (1 - 0.9**self.steps) / size

    def runs_before(self, codec):
        return codec.get("ratio", 1) <= 0.1 if self.is_adam else codec["name"] == "topk"


def train(config, replicas, x, labels, initial, factors):
    """Returns the mean of the replicas' weights, in file order."""
    sync, batch = config["sync"], config["train"]["batch_size"]
    rate, optimizer = config["optimizer"]["lr"], Optimizer(config["optimizer"])
    network = Network(initial)
    weights = np.tile(network.flat(initial), (replicas, 1))
    parts, warmup = sync.get("parts", 1), sync.get("warmup_steps", 0)
    cuts = [weights.shape[1] * part // parts for part in range(parts + 1)]
    fragments = [
        Fragment(begin, end, Codec(sync["compression"], network, begin, end, factors))
        for begin, end in pairwise(cuts)
    ]
    outer = (0.7, 0.9) if sync["mode"] == "diloco" else (1, 0)
    period = sync.get("period", parts)

    for step in range(config["train"]["steps"]):
        rows = (step * batch + np.arange(batch)) % len(x)
        shares = zip(weights, np.split(rows, replicas), strict=True)
        gradients = np.array([network.gradient(w, x[own], labels[own]) for w, own in shares])
        averages = sync["mode"] == "full" and step >= warmup
        optimizer_first = averages and optimizer.runs_before(sync["compression"])
        if step < warmup:
            gradients = gradients.mean(0)
        elif averages and not optimizer_first:
            gradients = fragments[0].codec.mean(gradients)
        if step == warmup:
            for fragment in fragments:
                fragment.anchor = weights[0, fragment.place].copy()
        steps = optimizer.direction(np.broadcast_to(gradients, weights.shape))
        weights -= rate * (fragments[0].codec.mean(steps) if optimizer_first else steps)

        done = step + 1 - warmup
        for part, fragment in enumerate(fragments if sync["mode"] != "full" and done > 0 else []):
            fragment.land(weights, done)
            if (done - 1) % period + 1 == np.ceil((part + 1) * period / parts):
                fragment.send(weights, *outer)
                fragment.lands_at = done + sync.get("delay", 0)
                fragment.land(weights, done)
    return network, weights.mean(0)
