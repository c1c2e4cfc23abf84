"""The built-in kiln, hot end, fermenter and room, each learned with defaults and scored beside its baselines.

python benchmarks/jobs.py [JOB...] [--seeds N]
"""

import argparse
import statistics
import tempfile

import qloop
from qloop.controller.results.scorecard import NAMES, table

STEPS = {"kiln": 1320, "hotend": 720, "fermenter": 2592, "room": 1008}  # one firing, 12 minutes, one brew, a week
TRIALS = 2  # the seeds differ by far more than the trials do


def figures(score):
    found = {"cost": score["mean"], "movement": score["movement"]}
    for name, it in score["actuators"].items():
        found |= {f"{name} use": it["use"], f"{name} switches an hour": it["switches_an_hour"]}
    return found | {f"{name} outside": share for name, share in score["outside"].items()} | {"trips": score["trips"]}


def measure(job, seeds):
    """The policy's figures for each seed, and the baselines', which no seed changes."""
    ours, theirs = [], {}
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            qloop.run(job, folder, sim=True, steps=STEPS[job], seed=seed)
            scores = qloop.evaluate(folder, trials=TRIALS, baselines=not seed)["scores"]
        ours.append(figures(scores.pop("policy")))
        theirs |= {NAMES[name]: figures(score) for name, score in scores.items()}
    return ours, theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(STEPS), help=", ".join(STEPS))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for job in options.jobs:
        ours, theirs = measure(job, options.seeds)
        median, worst = ({key: pick([it[key] for it in ours]) for key in ours[0]} for pick in (statistics.median, max))
        columns = {"qloop, median": median, "worst": worst} | theirs
        rows = [[job, *columns], *([key, *(f"{it[key]:.3g}" for it in columns.values())] for key in median)]
        rows.append(["cost over the PID's", *(f"{it['cost'] / theirs['PID']['cost']:.2f}" for it in columns.values())])
        print(*table(rows), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
