"""A JSON or YAML file as plain data, with errors that name the file and the line."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.formats import json_text
from placement_sched.model.fields import FieldError
from placement_sched.support.textfile import StrPath, read_text

# Finding a line means parsing again, slowly; in a larger file the keys alone name the place.
_MAX_LOCATED = 8 << 20
_LOOKS_LIKE_JSON = re.compile(r"\s*[\[{]")


@dataclass(frozen=True)
class DataFile:
    """In YAML every scalar stays text, so that `no` and `010` keep their spelling."""

    name: str
    text: str
    data: Any

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the file's name, and the line of a `FieldError`, in front of bad input."""
        try:
            yield
        except InvalidInput as error:
            line = None
            if isinstance(error, FieldError) and error.path and len(self.text) <= _MAX_LOCATED:
                from placement_sched.formats import yaml_text

                line = yaml_text.line_of(self.text, error.path)
            kind = InvalidInput if isinstance(error, FieldError) else type(error)
            raise kind(f"{self.name}: {f'line {line}: ' if line else ''}{error}") from None


def read_data(path: StrPath, *, typed: bool = False) -> DataFile:
    """With `typed`, YAML's unquoted numbers, booleans and nulls become what they are in JSON."""
    name, text = str(path), read_text(path)
    if not text or text.isspace():
        raise InvalidInput(f"{name}: the file is empty")
    try:
        return DataFile(name, text, _parse(text, Path(name).suffix.lower(), typed))
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None


def _parse(text: str, suffix: str, typed: bool) -> Any:
    repeated = None
    # YAML may start with a bracket too; if it is JSON, this is far quicker.
    if suffix == ".json" or _LOOKS_LIKE_JSON.match(text):
        try:
            return json_text.parse(text)
        except json_text.RepeatedKey as error:
            repeated = error
        except json_text.NotJson:
            if suffix == ".json":
                raise
    from placement_sched.formats import yaml_text

    if repeated is None:
        return yaml_text.parse(text, typed=typed)
    try:
        yaml_text.parse(text.replace("\t", " "))  # it reads JSON too, and knows lines
    except InvalidInput as error:
        repeated = error if isinstance(error, json_text.RepeatedKey) else repeated
    raise repeated
