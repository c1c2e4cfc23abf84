"""A mechanism's diagram as film.html draws it: one moving picture, and a strip of stills."""

from typing import Any

import numpy as np

from qloop.controller.results.charts.figure import COLOURS
from qloop.controller.results.charts.mechanism import GAP, ROD, TRACK, Diagram
from qloop.controller.results.summary import duration
from qloop.controller.rig.schema import Rig

FRAMES, STILLS, TRAIL = 600, 12, 8  # in the moving picture; in the strip; and the poses that lead up to each still
CREEP = 0.25  # of the mean motion: what a step with none counts as, so that holding still is shown too
STEP = 0.05  # seconds for which a step is shown, where steps have no length


def film(rig: Rig, diagram: Diagram) -> dict[str, Any]:
    rows, tracks = len(diagram.seconds), len(diagram.carriages)
    pivot = next(iter(diagram.carriages.values()), np.zeros((rows, 2)))
    parts = [(name, "carriage", it) for name, it in diagram.carriages.items()]
    parts += [(name, "rod", it) for name, it in diagram.rods.items()]
    # The stills crowd together where most happens.
    moved = sum(np.hypot(*np.diff(points, axis=0).T) for *_, points in parts)
    progress = np.r_[0, np.cumsum(moved + CREEP * np.mean(moved) + 1e-9)]
    cuts = np.unique(np.searchsorted(progress, np.linspace(0, progress[-1], STILLS)))
    stills = [
        {
            "label": f"step {last:,}" if rig.timeless else duration(diagram.seconds[last]),
            "rows": np.unique(np.linspace(first, last, TRAIL).round().astype(int)).tolist(),
        }
        for first, last in zip([0, *cuts], cuts.tolist(), strict=False)
    ]
    half, top = TRACK * bool(tracks) + ROD + 8, ROD + 8
    return {
        "box": f"{-half} {-top} {2 * half} {top + max(top, tracks * GAP)}",
        "tracks": [(TRACK, k * GAP) for k in range(tracks)],
        "pivot": pivot.round(1).tolist(),
        "parts": [
            {"name": name, "kind": kind, "colour": colour, "points": points.round(1).tolist()}
            for (name, kind, points), colour in zip(parts, COLOURS, strict=False)
        ],
        "stills": stills,
        "stride": 1 + rows // FRAMES,
        "seconds": round(rows * (STEP if rig.timeless else rig.period), 3),
    }
