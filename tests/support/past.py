"""A heater's run that has been going for a long time, written in a moment."""

import contextlib
import time
from unittest import mock

import numpy as np

from qloop.controller.store import writer
from qloop.controller.store.rows import LINKED

BATCH = 10_000


def record_past(run, rig, count, seed=0):
    """So many rows that end about now. Returns their Unix times and their outputs, which are 0 or 100."""
    random, device = np.random.default_rng(seed), rig.period * np.arange(count)
    walls, wave = time.time() - device[::-1] - 2 * rig.period, np.sin(np.arange(count) / 700)
    outputs = 100.0 * (random.random(count) < 0.4 + 0.25 * wave)
    readings = np.round((45 + 0.2 * random.standard_normal(count)) / 0.32) * 0.32  # in counts, as a TMP36 gives it
    now = [walls[0] - rig.period]
    with (
        mock.patch.object(writer, "FLUSH_EVERY", 1e6),
        mock.patch.object(writer, "time", mock.Mock(wraps=time, time=lambda: now[0])),
        contextlib.closing(writer.RunWriter(run, rig)) as store,
    ):
        store.put(simulated=True)
        store.set_mode("hold")  # which a restart does not learn again
        for start in range(0, count, BATCH):
            part = slice(start, start + BATCH)
            columns = (device[part], LINKED, 0, abs(readings[part] - 45), readings[part], 45, outputs[part])
            table = np.column_stack(np.broadcast_arrays(*columns))
            store.rows.extend(table.view(f"V{table[0].nbytes}").ravel().tolist())
            now[0] = walls[part][-1]
            store.flush()
    return walls, outputs
