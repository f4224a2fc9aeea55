"""Names of functions, and job names for one-offs."""

import inspect
import sys
from functools import partial

from cronwatch.config import get_module_name
from cronwatch.text import truncate_name


def get_qualified_name(function: object, *, include_main: bool = False) -> str:
    """Return 'package.module.function', which contains no argument and no memory address.

    A function of the main script has no module or, with `include_main`, the one that it would have
    if the script were imported.
    """
    while isinstance(function, partial):
        function = function.func
    if inspect.ismethod(function):  # named by the receiver's class, not by the defining class
        receiver = function.__self__
        receiver_class = receiver if isinstance(receiver, type) else type(receiver)
        class_name = get_qualified_name(receiver_class, include_main=include_main)
        return f"{class_name}.{getattr(function, '__name__', 'method')}"
    definition = function if hasattr(function, "__qualname__") else type(function)
    module = getattr(definition, "__module__", None)
    name = str(getattr(definition, "__qualname__", "")).replace(".<locals>", "")
    if module in ("__main__", "__mp_main__"):
        main_globals = getattr(sys.modules.get(module), "__dict__", {})
        module = (get_module_name(main_globals) or "__main__") if include_main else None
    return name if module is None else f"{module}.{name}"


class OneOffNamer:
    """All one-offs of a function share a job.

    A function's only one-off is named by its id, such as 'migrate', unless the id contains a digit,
    which indicates a series.
    """

    def __init__(self) -> None:
        self._unique_ids: dict[str, str | None] = {}

    def register_id(self, function: str, entry_id: str) -> None:
        unique_id = None if any(map(str.isdigit, entry_id)) else entry_id
        if self._unique_ids.setdefault(function, unique_id) != unique_id:
            self._unique_ids[function] = None

    def get_name(self, function: str) -> str:
        return truncate_name(self._unique_ids.get(function) or f"{function} (one-off)")
