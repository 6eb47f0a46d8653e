"""Draws accuracy against time: plot.py TITLE '{"NAME": [[SECONDS, PERCENT], ...]}' FILE"""

import json
import sys

from matplotlib.figure import Figure


def main() -> None:
    title, curves, path = sys.argv[1:]
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="seconds of training", ylabel="test accuracy, %")
    for name, points in json.loads(curves).items():
        style = "k--" if name == "no limit" else "o-"
        axes.plot(*zip(*points, strict=True), style, markersize=3, label=name)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main()
