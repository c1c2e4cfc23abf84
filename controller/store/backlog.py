"""What waits for the disk."""

from collections import deque
from typing import Any

from qloop.controller.store.arrays import Arrays
from qloop.controller.store.chunks import CHUNK_ROWS, Chunk

DRIFT = 1.0  # seconds by which two chunks' clocks may disagree and be joined: rows are timed no better while they wait


class Backlog:
    def __init__(self) -> None:
        self.chunks: deque[Chunk] = deque()
        self.facts: dict[str, Any] = {}
        self.snapshot: Arrays | None = None
        self._bytes = 0

    def add(self, chunk: Chunk) -> None:
        """Small chunks are joined, or a month of them would take several times the memory of their rows."""
        self._bytes += len(chunk.data)
        if self.chunks and (last := self.chunks[-1]).mode == chunk.mode and last.rows + chunk.rows <= CHUNK_ROWS:
            lasted = chunk.wall - last.wall + last.lasted
            if lasted > 0 and abs(lasted - (chunk.table[-1, 0] - last.table[0, 0])) < DRIFT:
                self.chunks.pop()
                chunk = Chunk(last.first, last.rows + chunk.rows, chunk.wall, lasted, last.mode, last.data + chunk.data)
        self.chunks.append(chunk)

    def trim(self, most: int) -> int:
        """Give up the oldest rows until the rest take so many bytes, but none of an imported log. Returns how many."""
        lost = 0
        while self._bytes > most and self.chunks[0].mode != "imported":
            oldest = self.chunks.popleft()
            width = len(oldest.data) // oldest.rows
            rows = min(oldest.rows, -((most - self._bytes) // width))
            if rows < oldest.rows:
                self.chunks.appendleft(oldest.part(rows, oldest.rows))
            self._bytes, lost = self._bytes - rows * width, lost + rows
        if lost:
            self.chunks[0] = self.chunks[0].cut_loose()
        return lost
