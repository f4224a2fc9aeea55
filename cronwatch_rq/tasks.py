"""RQ has no task registry, so tasks are looked up in their modules' source, with no import."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path

_FUNCTION_PATTERN = re.compile(r"^(?:async )?def (\w+)", re.MULTILINE)
# A module that matches this can have attributes that its source does not name.
_DYNAMIC_PATTERN = re.compile(r"import \*|^def __getattr__|globals\(\)", re.MULTILINE)


def is_task(name: str) -> bool:
    """Whether `name` may be the dotted name of a function or method."""
    module, spec = _find_module(name)
    if spec is None or not all(part.isidentifier() for part in name.split(".")):
        return False
    # Only the first attribute, because a method can be inherited from another module.
    attribute = name.removeprefix(f"{module}.").partition(".")[0]
    if attribute in getattr(sys.modules.get(module), "__dict__", ()):
        return True
    source = _read_source(spec)
    if source is None:
        return spec.origin is not None  # None for a namespace package
    return bool(_DYNAMIC_PATTERN.search(source) or re.search(rf"\b{attribute}\b", source))


def list_functions(keys: Iterable[str]) -> Iterator[str]:
    """Yield the dotted names of the functions in the modules that `keys` start with."""
    for module, spec in dict(map(_find_module, keys)).items():
        if spec is not None:
            functions = _FUNCTION_PATTERN.findall(_read_source(spec) or "")
            yield from (f"{module}.{function}" for function in functions)


def _find_module(name: str) -> tuple[str, ModuleSpec | None]:
    """Return the longest proper prefix of `name` that is a module. `find_spec` would import."""
    module, spec, search_path = "", None, None
    for part in name.split(".")[:-1]:
        child = f"{module}.{part}" if module else part
        child_spec = getattr(sys.modules.get(child), "__spec__", None)
        for finder in sys.meta_path:
            # A nested namespace package raises KeyError until its parent is imported.
            with suppress(AttributeError, ImportError, KeyError, ValueError):
                child_spec = child_spec or finder.find_spec(child, search_path)
        if child_spec is None and search_path:
            directories = [str(path) for each in search_path if (path := Path(each, part)).is_dir()]
            if directories:
                child_spec = ModuleSpec(child, None)
                child_spec.submodule_search_locations = directories
        if child_spec is None:
            break
        module, spec, search_path = child, child_spec, child_spec.submodule_search_locations
        if search_path is None:
            break
    return module, spec


def _read_source(spec: ModuleSpec) -> str | None:
    if spec.origin and spec.origin.endswith(".py"):
        with suppress(OSError):
            return Path(spec.origin).read_text(encoding="utf-8", errors="replace")
    return None
