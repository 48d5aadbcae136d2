"""A namespace's vectors in memory, kept in step with a file that other processes also write."""

from __future__ import annotations

from collections.abc import Sequence
from sqlite3 import Connection

import numpy as np

_FLOAT = np.dtype("<f4")


def packed(vector: Sequence[float]) -> bytes:
    array = np.asarray(vector, _FLOAT)
    return (array / (np.linalg.norm(array) or 1)).astype(_FLOAT).tobytes()


class Vectors:
    """A row's number is never used again, so what is new is whatever has a higher one."""

    def __init__(self, namespace: str, dimensions: int) -> None:
        self.dimensions = dimensions
        self._namespace = namespace
        self._removals = 0
        self._forget()

    def _forget(self) -> None:
        self._matrix = np.empty((0, self.dimensions), _FLOAT)
        self._numbers = np.empty(0, np.int64)
        self._dead = np.empty(0, np.intp)
        self._size = self._last = 0

    def catch_up(self, db: Connection, removals: int) -> None:
        if removals != self._removals and self._size:
            rows = db.execute("SELECT number FROM entries WHERE namespace = ?", [self._namespace])
            self._dead = np.flatnonzero(~self._among([number for (number,) in rows]))
            if 2 * len(self._dead) > self._size:
                self._forget()
        self._removals = removals
        new = db.execute(
            "SELECT number, vector FROM vectors CROSS JOIN entries USING (number) "
            "WHERE number > ? AND namespace = ? ORDER BY number",
            [self._last, self._namespace],
        )
        while rows := new.fetchmany(4096):  # type: ignore[assignment]
            numbers, blobs = zip(*rows, strict=True)
            self._append(numbers, b"".join(blobs))
        self._last = db.execute("SELECT max(number) FROM vectors").fetchone()[0] or 0

    def _append(self, numbers: Sequence[int], data: bytes) -> None:
        start, end = self._size, self._size + len(numbers)
        if end > len(self._numbers):
            self._matrix.resize((end + end // 4, self.dimensions), refcheck=False)
            self._numbers.resize(len(self._matrix), refcheck=False)
        self._matrix[start:end] = np.frombuffer(data, _FLOAT).reshape(-1, self.dimensions)
        self._numbers[start:end], self._size = numbers, end

    def _among(self, numbers: list[int]) -> np.typing.NDArray[np.bool_]:
        return np.isin(self._numbers[: self._size], numbers)

    def nearest(self, vector: bytes, count: int, among: list[int] | None) -> list[int]:
        scores = self._matrix[: self._size] @ np.frombuffer(vector, _FLOAT)
        scores[self._dead if among is None else ~self._among(among)] = -np.inf
        best = np.argpartition(scores, -count)[-count:] if self._size > count else range(self._size)
        ranked = sorted(best, key=lambda row: (-scores[row], row))
        return [int(self._numbers[row]) for row in ranked if scores[row] > -np.inf]
