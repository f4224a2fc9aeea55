"""A watch's arguments: which entries it monitors, and with which options."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from cronwatch.client import Cronwatch
from cronwatch.options import (
    Declaration,
    JobOptions,
    merge_options,
    parse_options,
    validate_job_name,
)
from cronwatch.recording.run_options import RunOptions, build_run_options
from cronwatch.text import truncate_name

type _Layers = list[dict[str, Any] | None]

_EXCLUDED_TASKS: set[str] = set()
# Generated names quote a schedule, as in "export (0 * * * *)", so enclosed text is literal.
_KEY_TOKEN = re.compile(r"\(.*\)|\[[^]]*]|.", re.DOTALL)
_WILDCARDS = frozenset("*?")


def exclude_task(task: str) -> None:
    """Exclude `task` from every watch, such as an adapter's own periodic check."""
    _EXCLUDED_TASKS.add(task)


class WatchOptions:
    def __init__(
        self,
        client: Cronwatch,
        integration: str,
        defaults: JobOptions | None,
        jobs: Mapping[str, JobOptions] | None,
        exclude: Iterable[str] | str | None,
        source: str | None,
        check: bool,
    ) -> None:
        if source is not None and not (isinstance(source, str) and source.strip()):
            raise ValueError(f"source={source!r} must be a non-empty string")
        self._client = client
        self.source = source and truncate_name(source.strip())
        self.check = check
        self.tasks: dict[str, dict[str, Any]] = {}
        # For each task to which an entry hands off, the options of its queue's watch.
        self.queue_options: dict[str, WatchOptions] = {}
        self._own_defaults = merge_options(defaults)
        if "schedule" in merge_options(defaults):
            raise ValueError("defaults= cannot contain a schedule: set it for one job in jobs=")
        self._defaults = merge_options(
            {name: value for name, value in client.defaults.items() if name != "schedule"},
            defaults,
            {"tags": (integration, f"{integration}:{client.app}")},
        )
        self._default_declaration = self._parse_layers()
        self._default_run_options = build_run_options(
            self._default_declaration.options, self._defaults
        )
        self._run_options_cache: dict[str, tuple[_Layers, RunOptions]] = {}
        if not isinstance(jobs, Mapping | None):
            raise ValueError("jobs must be a dict of options by name: {'report': {'grace': '5m'}}")
        self.jobs = {
            validate_job_name(name): merge_options(options)
            for name, options in (jobs or {}).items()
        }
        for name, options in self.jobs.items():
            try:
                self._parse_layers(options)
            except ValueError as error:
                raise ValueError(f"jobs[{name!r}]: {error}") from None
        self._patterns = {
            key: pattern for key in self.jobs if (pattern := _compile_key(key)) is not None
        }
        self.has_globs = bool(self._patterns)
        # A worker looks up the task of every message.
        self._match_patterns = lru_cache(maxsize=4_096)(self._list_matching_patterns)
        self._exclusions = _compile_exclusions(exclude)

    def set_task_options(self, task: str, options: Mapping[str, Any]) -> None:
        """Set the options that are declared on `task` itself, which also opts it in."""
        self._parse_layers(options)
        self.tasks[task] = merge_options(options)

    def is_excluded(self, name: str, aliases: Iterable[str] = ()) -> bool:
        names = (name, *aliases)
        if not _EXCLUDED_TASKS.isdisjoint(names):
            return True
        return self._exclusions is not None and any(map(self._exclusions.fullmatch, names))

    def is_opted_in(self, task: str) -> bool:
        if task in self.jobs or task in self.tasks:
            return not self.is_excluded(task)
        return self.has_globs and bool(self._match_patterns(task)) and not self.is_excluded(task)

    def list_matching_keys(self, names: Collection[str]) -> list[str]:
        """Return the keys of `jobs=` that match any of `names`."""
        exact_keys = [name for name in names if name in self.jobs]
        return list(dict.fromkeys(self._list_matching_patterns(*names) + exact_keys))

    def get_declaration(self, name: str, aliases: Iterable[str] = ()) -> Declaration:
        layers = self._get_layers(name, aliases)
        return self._parse_layers(*layers) if any(layers) else self._default_declaration

    def get_run_options(self, name: str, aliases: Iterable[str] = ()) -> RunOptions:
        layers = self._get_layers(name, aliases)
        if not any(layers):
            return self._default_run_options
        # Parsing options takes longer than recording a run, so the result is cached.
        cached = self._run_options_cache.get(name)
        if cached is None or cached[0] != layers:
            run_options = build_run_options(
                self._parse_layers(*layers).options, merge_options(self._defaults, *layers)
            )
            cached = self._run_options_cache[name] = (layers, run_options)
        return cached[1]

    def has_guards(self) -> bool:
        layers = (
            self._defaults,
            *self.jobs.values(),
            *self.tasks.values(),
            *self._client._declared_options.values(),
        )
        return any(layer.get("once") or layer.get("overlap") is False for layer in layers)

    def _get_layers(self, name: str, aliases: Iterable[str]) -> _Layers:
        """In ascending precedence: a queue's, globs, the task's options, `cw.job`, exact keys."""
        names = (*aliases, name)
        return [
            *(self._get_queue_layers(name, names) if self.queue_options else ()),
            *(map(self.jobs.get, self._match_patterns(*names)) if self.has_globs else ()),
            *map(self.tasks.get, names),
            self._client._declared_options.get(name),
            *map(self.jobs.get, names),
        ]

    def _get_queue_layers(self, name: str, names: Collection[str]) -> _Layers:
        """The defaults of the queue's watch apply only where this watch has none."""
        for task in names:
            if queue := self.queue_options.get(task):
                defaults = queue._own_defaults | self._own_defaults
                return [defaults, *queue._get_layers(name, (task,))]
        return []

    def _list_matching_patterns(self, *names: str) -> list[str]:
        return [
            key for key, pattern in self._patterns.items() if any(map(pattern.fullmatch, names))
        ]

    def _parse_layers(self, *layers: Mapping[str, Any] | None) -> Declaration:
        declaration = parse_options(
            merge_options(self._defaults, *layers), self._client._recorder.redact
        )
        self._client._runtime.config.validate_guards(declaration.options)
        return declaration


def _compile_key(key: str) -> re.Pattern[str] | None:
    """Return None for a key of `jobs=` that has neither wildcards nor surrounding whitespace."""
    tokens = _KEY_TOKEN.findall(key.strip())
    if key == key.strip() and _WILDCARDS.isdisjoint(tokens):
        return None
    glob = "".join(
        token if token in _WILDCARDS else re.sub(r"[*?[]", r"[\g<0>]", token) for token in tokens
    )
    return re.compile(fnmatch.translate(glob))


def _compile_exclusions(exclude: object) -> re.Pattern[str] | None:
    """Each glob also matches literally, because job names can contain brackets."""
    if exclude is None:
        return None
    is_collection = isinstance(exclude, Iterable) and not isinstance(exclude, str)
    globs: list[Any] = list(exclude) if is_collection else [exclude]  # type: ignore[call-overload]
    if not all(isinstance(glob, str) for glob in globs):
        raise ValueError("exclude must be a list of names or globs, such as ['cache.*']")
    regexes = [
        regex for glob in globs for regex in (re.escape(glob), fnmatch.translate(glob.strip()))
    ]
    return re.compile("|".join(regexes)) if regexes else None
