"""Reads the program's tables, as DataFrames, or without pandas as lists of dicts."""

import csv
import io
import json
import re
from typing import Any

# As JSON writes one, so an id such as 007 stays text.
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def from_json_lines(text: str) -> Any:
    # What follows the last newline is a line that a live job has not finished.
    return _table([json.loads(line) for line in text.split("\n")[:-1]])


def from_csv(text: str) -> Any:
    reader = csv.DictReader(io.StringIO(text))
    rows: list[dict[str, Any]] = list(reader)
    for column in reader.fieldnames or ():
        if all(NUMBER.fullmatch(row[column]) for row in rows if row[column]):
            for row in rows:
                row[column] = json.loads(row[column] or "null")
    return _table(rows)


def _table(rows: list[dict[str, Any]]) -> Any:
    try:
        import pandas
    except ImportError:
        return rows
    return pandas.DataFrame(rows)
