"""How long any span of a long run takes to thin for a chart: python benchmarks/spans.py [ROWS]

The newest 100,000 rows are each in a chunk of their own, as a slow device leaves them, which is the slowest to read.
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import qloop
from qloop.controller.store import chunks, database
from qloop.controller.store.writer import RunWriter

SINGLE, BEGAN = 100_000, 1.9e9


def write(run: Path, rows: int) -> None:
    rig, random = qloop.load_rig("heater"), np.random.default_rng(0)
    RunWriter(run, rig).close()
    with qloop.RunReader(run) as reader:
        checksums = reader.facts["checksums"]
    with closing(database.connect(run)) as db, db:
        for first in range(0, rows, SINGLE):
            table = np.ones((SINGLE, 7))
            table[:, 0], table[:, 4:] = 5.0 * np.arange(first, first + SINGLE), random.uniform(0, 100, (SINGLE, 3))
            chunk = chunks.Chunk(first, SINGLE, BEGAN + table[-1, 0], 5.0 * (SINGLE - 1), "learn", table.tobytes())
            for part in (chunk.part(n, n + 1) for n in range(SINGLE)) if chunk.stop >= rows else [chunk]:
                chunks.write(db, part)
        totals = {"rows": rows, "steps": rows, "seconds": 5.0 * rows}
        database.put_facts(db, {"totals": totals, "summarised": database.summarise(db, rig, 0, rows)}, checksums)


def main() -> None:
    rows = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), rows)
        print(f"{rows:,} rows take {sum(it.stat().st_size for it in Path(folder).iterdir()) / 1e6:.0f} MB")
        print("| Rows in the span | CPU |\n|---|---|")
        for length in (100, 10_000, 63_000, rows // 10, rows):
            began = time.process_time()
            with qloop.RunReader(folder) as reader:
                span = reader.span(BEGAN + 5 * (rows - length) - 1)
            print(f"| {span.rows.sum():,.0f} | {time.process_time() - began:.2f} s |")


if __name__ == "__main__":
    main()
