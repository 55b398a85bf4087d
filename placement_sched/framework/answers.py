"""Call plugins, and check that their answers make sense."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placement_sched.exceptions import PluginError
from placement_sched.framework.table import Mask, Table
from placement_sched.support.loader import failure

BOOL, FLOAT = np.dtype(np.bool_), np.dtype(np.float64)


def call(title: str, method: Callable[[Any, Any], Any], subject: Any, request: Any) -> Any:
    try:
        return method(subject, request)
    except Exception as error:
        raise failure(title, error) from error


def call_each(
    title: str, method: Callable[[Any, Any], Any], table: Table, rows: Iterable[int], request: Any
) -> list[Any]:
    try:
        return [method(view, request) for view in table.views(rows)]
    except Exception as error:
        raise failure(title, error) from error


def truths(title: str, answers: list[Any]) -> Mask:
    # Going by truthiness would let through "no" and (False, "too hot").
    for kind in set(map(type, answers)):
        if not issubclass(kind, int | np.integer | np.bool_):
            raise PluginError(f"{title} returned a {kind.__name__}, not true or false")
    return np.fromiter(map(bool, answers), BOOL, len(answers))


def checked(title: str, answer: Any, shape: tuple[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    wanted = f"{shape[0]} {'booleans' if dtype is BOOL else 'numbers'}, one per row"
    try:
        array = np.asarray(answer)
    except ValueError:
        raise PluginError(f"{title} must return {wanted}, not a ragged list") from None
    kinds = "b" if dtype is BOOL else "biuf"
    if array.shape != shape or (array.size and array.dtype.kind not in kinds):
        raise PluginError(f"{title} must return {wanted}, not {array.dtype} of shape {array.shape}")
    return array.astype(dtype, copy=False)
