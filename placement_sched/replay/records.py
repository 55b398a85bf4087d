"""Read a CSV or JSON Lines file as one mapping for each of its rows."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.formats import json_text
from placement_sched.support.wording import quoted

# A line's number, and its values by column.
Record = tuple[int, dict[str, Any]]

_HEADER = re.compile(r"""^(?:.*?[,;\t|])??[ "']*id[ "']*([,;\t|])|([,;\t|])[ "']*id[ "']*$""", re.I)
_FIXED = ("id", "start", "end", "cpu", "memory", "disk")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,(\d+)(\s*[A-Za-z]+)?")


def records(text: str) -> Iterator[Record]:
    """Errors begin with the line that they are about."""
    return _json_lines(text) if re.match(r"\s*[{\[]", text) else _table(text)


def _column(title: str) -> str:
    title = title.strip()
    if title.lower().startswith("label."):
        return f"label.{title[6:]}"
    return title.lower() if title.lower() in _FIXED else title


def _json_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(io.StringIO(text), 1):
        if line.isspace():
            continue
        try:
            data = json_text.parse(line)
        except (InvalidInput, ValueError, RecursionError) as error:
            cause = re.sub(r"^line \d+, ", "", str(error))
            raise InvalidInput(f"line {number}: expected one JSON object: {cause}") from None
        if not isinstance(data, dict):
            raise InvalidInput(f"line {number}: expected one JSON object, got {quoted(data)}")
        record = {_column(key): value for key, value in data.items()}
        if len(record) < len(data):
            raise InvalidInput(f"line {number}: a key is repeated, in another spelling")
        yield number, record


def _table(text: str) -> Iterator[Record]:
    lines = io.StringIO(text)
    above = -1
    for header in lines:
        above += 1
        if found := _HEADER.search(header.rstrip("\n")):
            break
    else:
        raise InvalidInput("no line names the columns, as in: id,start,end,cpu,memory")
    delimiter = found[1] or found[2]
    columns = [_column(title) for title in next(csv.reader([header], delimiter=delimiter))]
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise InvalidInput(f"line {above + 1}: the column {quoted(twice[0])} is repeated")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            number, cells = above + 1 + rows.line_num, [cell.strip() for cell in row]
            if any(cells):
                yield number, _record(number, columns, cells)
    except csv.Error as error:
        raise InvalidInput(f"line {above + 1 + rows.line_num}: {error}") from None


def _record(number: int, columns: list[str], cells: list[str]) -> dict[str, Any]:
    record = dict(zip(columns, cells, strict=False))
    if any(cells[len(columns) :]) or record.pop("", ""):
        raise InvalidInput(f"line {number}: has a value in a column that has no name")
    if len(cells) < len(columns) and any(columns[len(cells) :]):
        raise InvalidInput(f"line {number}: has {len(cells)} of the {len(columns)} columns")
    for name, cell in record.items():
        if "," in cell and name != "id" and not name.startswith("label."):
            found = _DECIMAL_COMMA.fullmatch(cell)
            # Three digits could as well be thousands.
            if found and len(found[1]) != 3:
                record[name] = cell.replace(",", ".")
    return record
