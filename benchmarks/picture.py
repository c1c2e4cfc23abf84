"""Draw the README's picture: python benchmarks/picture.py docs/learning.png"""

import sys
import tempfile

import matplotlib.pyplot as plt

import qloop


def draw(path):
    with tempfile.TemporaryDirectory() as folder:
        qloop.run("heater", folder, sim=True, steps=720)
        with qloop.RunReader(folder) as reader:
            log = reader.log()
    minutes = log.time / 60
    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 3.4), height_ratios=(3, 1), layout="constrained")
    top.step(minutes, log.column("target"), where="post", color="0.45", linestyle="--", label="target")
    top.plot(minutes, log.column("T1"), color="tab:red", label="T1")
    top.set(ylabel="°C", title="The simulated heater, from knowing nothing: it probes, and then it holds the target")
    top.legend(frameon=False, loc="lower right", ncols=2)
    bottom.fill_between(minutes, log.column("Q1"), step="post", linewidth=0)
    bottom.set(ylabel="Q1, %", xlabel="minutes of device time", xlim=(0, 60))
    for axes in (top, bottom):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    draw(sys.argv[1])
