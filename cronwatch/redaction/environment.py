"""Finds the values of the process's secret-named environment variables."""

import os
from typing import Any

from cronwatch.redaction.matching import compile_pattern
from cronwatch.redaction.names import KEYWORDS, is_secret_name

_MIN_VALUE_LENGTH = 12
_NUMBER = r"[-+]?[\d.,_]+"
_PLAIN_WORDS = r"(?:(?:[A-Z]?[a-z]{1,20}+|[A-Z]{1,20}+)(?:[-_.,/ ]++|\Z))++"
_PATH = r"(?:~|\.{1,2})?/.*|[A-Za-z]:\\.*|[\w./-]+\.(?:json|pem|key|txt|ya?ml|p12)"
# A base64 value may start with a slash, like a path.
_BASE64 = r"(?=.*[A-Z])(?=.*\d)(?=.*[\w+]{16})[A-Za-z\d+/]+=*"


def _is_secret_value(value: str) -> bool:
    if compile_pattern(_PATH).fullmatch(value):
        return compile_pattern(_BASE64).fullmatch(value) is not None
    return compile_pattern(f"{_NUMBER}|{_PLAIN_WORDS}").fullmatch(value) is None


class EnvironmentSecrets:
    """Reads the environment again whenever it has changed, as after `load_dotenv`."""

    def __init__(self) -> None:
        self._snapshot: dict[Any, Any] = {}
        # A deleted variable keeps its entry, because the app may still hold the value.
        self._values_by_name: dict[str, str] = {}
        self._values: list[str] = []
        self.get_values()

    def get_values(self) -> list[str]:
        """Return the secret values, longest first."""
        # Comparing the underlying dict takes a microsecond; `os.environ` decodes every entry.
        variables: Any = getattr(os.environ, "_data", os.environ)
        if variables != self._snapshot:
            snapshot, values_by_name = dict(variables), dict(self._values_by_name)
            for raw_name, raw_value in snapshot.items() - self._snapshot.items():
                name, value = os.fsdecode(raw_name), os.fsdecode(raw_value).strip()
                if (
                    len(value) >= _MIN_VALUE_LENGTH
                    and name not in ("PWD", "OLDPWD")
                    and any(keyword in name.lower() for keyword in KEYWORDS)
                    and is_secret_name(name)
                    and _is_secret_value(value)
                ):
                    values_by_name[name] = value
            self._values = sorted(set(values_by_name.values()), key=len, reverse=True)
            self._values_by_name, self._snapshot = values_by_name, snapshot
        return self._values
