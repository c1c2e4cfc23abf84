"""Draw the README's picture, which is of `make demo`: python benchmarks/picture.py docs/learning.png"""

import sys
import tempfile

import matplotlib.pyplot as plt

import qloop
from qloop.controller.results.evaluation.kept import kept
from qloop.controller.store.status import errors

RIVALS = {"pid": ("tuned PID", "tab:orange"), "policy": ("qloop", "tab:blue")}


def draw(path):
    with tempfile.TemporaryDirectory() as folder:
        qloop.run("kiln", folder, sim=True, seconds=11 * 3600)
        qloop.evaluate(folder)
        with qloop.RunReader(folder) as reader:
            log, evaluation = reader.log(), kept(folder, reader.rig)
    figure, (first, later) = plt.subplots(1, 2, figsize=(10, 3.2), width_ratios=(2, 3), layout="constrained")
    first.plot(log.time / 3600, log.column("T"), color="tab:blue", linewidth=2.5, label="kiln")
    first.plot(log.time / 3600, log.column("target"), color="0.15", linewidth=1, linestyle="--", label="schedule")
    first.set(ylabel="°C", title="A simulated kiln's first firing, on which it learns")
    first.legend(frameon=False, loc="upper left")
    later.axhline(0, color="0.15", linewidth=1, linestyle="--")
    for name, (label, colour) in RIVALS.items():
        trial, error = evaluation.first[name], evaluation.result["scores"][name]["sensors"]["T"]["error"]
        hours = trial.time[trial.transitions] / 3600
        later.plot(hours, errors(trial, "T"), color=colour, linewidth=1, label=f"{label}: off by {error:.2f} °C")
    later.set(ylabel="°C above the schedule", title="The next firing, beside a PID")
    later.legend(frameon=False, loc="lower right", reverse=True)
    for axes in (first, later):
        axes.set(xlabel="hours", xlim=(0, 11))
        axes.title.set_fontsize(11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    draw(sys.argv[1])
