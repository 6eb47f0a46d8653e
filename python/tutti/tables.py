"""Reads the program's tables, as DataFrames, or without pandas as lists of dicts."""

import contextlib
import csv
import io
import json
import sys
from typing import Any


def from_json_lines(text: str) -> Any:
    # What follows the last newline is a line that a live job has not finished.
    return _table([json.loads(line) for line in text.split("\n")[:-1]])


def from_csv(text: str, kept: int) -> Any:
    """Of predictions, after so many kept columns.

    Those and the label become numbers or booleans only if no cell changes by that, so an id
    such as 007 stays.
    """
    limit = csv.field_size_limit(sys.maxsize)
    try:
        reader = csv.DictReader(io.StringIO(text))
        rows: list[dict[str, Any]] = list(reader)
    finally:
        csv.field_size_limit(limit)
    for place, column in enumerate(reader.fieldnames or ()):
        cells = [row[column] for row in rows]
        is_given = place < kept or column in ("source", "label")
        for index, value in enumerate(_as_written(cells) if is_given else map(float, cells)):
            rows[index][column] = value
    return _table(rows)


def _as_written(cells: list[str]) -> list[Any]:
    if set(cells) <= {"True", "False"} or set(cells) <= {"true", "false"}:
        return [cell.lower() == "true" for cell in cells]
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if all(repr(kind(cell)) == cell for cell in cells):
                return [kind(cell) for cell in cells]
    return cells


def _table(rows: list[dict[str, Any]]) -> Any:
    try:
        import pandas
    except ImportError:
        return rows
    return pandas.DataFrame(rows)
