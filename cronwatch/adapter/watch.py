"""The base class of every adapter's `Watch`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any, ClassVar, Self

from cronwatch.adapter.context import Link
from cronwatch.adapter.options import WatchOptions
from cronwatch.client import Cronwatch
from cronwatch.config import get_module_name
from cronwatch.options import JobOptions
from cronwatch.text import truncate_name

_FLUSH_TIMEOUT = 30.0


def require_package(package: str) -> None:
    """Raise an error that names the extra to install, if `package` is missing."""
    if find_spec(package) is None:
        raise ModuleNotFoundError(
            f"cronwatch_{package} needs {package}: install cronwatch-monitor[{package}]",
            name=package,
        )


class BaseWatch(ABC):
    """Monitors each of a scheduler's entries as a job.

    defaults: options for all of its jobs.
    jobs: options by job name or glob. A `schedule` here replaces the scheduler's.
    exclude: names or globs of entries that are not monitored.
    source: distinguishes two schedulers of one app; by default the module that calls `attach`.
    check: whether this process runs the checker once its scheduler or worker starts.
    """

    integration: ClassVar[str]

    def __init__(
        self,
        cw: Cronwatch,
        *,
        defaults: JobOptions | None = None,
        jobs: Mapping[str, JobOptions] | None = None,
        exclude: Iterable[str] | str | None = None,
        source: str | None = None,
        check: bool = True,
    ) -> None:
        if not isinstance(cw, Cronwatch):
            raise TypeError("Watch takes a Cronwatch: write Watch(cw).attach(scheduler)")
        self._runtime = cw._runtime
        self._options = WatchOptions(cw, self.integration, defaults, jobs, exclude, source, check)

    def attach(self, target: Any = None) -> Self:
        """Start monitoring `target`, in place of any earlier watch of this client on it."""
        target = self.validate_target(target)
        for link in list(self._runtime.attachments):
            if isinstance(link, Link) and link.target is target:
                if link.options is self._options:
                    return self
                link.detach()
        module = truncate_name(get_module_name(sys._getframe(1).f_globals))
        link = Link(self._runtime, self._options, self.integration, module, target)
        self._runtime.attachments.append(link)
        self.install_hooks(target, link)
        return self

    def detach(self) -> None:
        """Stop recording. The jobs keep their schedules."""
        for link in self._list_links():
            link.detach()

    def sync(self) -> bool:
        """List, compare and store the entries now. Return whether they reached the store."""
        results = [link.sync() for link in self._list_links()]
        return self._runtime.flush(_FLUSH_TIMEOUT) and all(results)

    def _list_links(self) -> list[Link]:
        links = self._runtime.attachments
        return [link for link in links if isinstance(link, Link) and link.options is self._options]

    @abstractmethod
    def validate_target(self, target: Any) -> Any:
        """Return the object to watch, or raise a TypeError that says what `attach` accepts."""

    @abstractmethod
    def install_hooks(self, target: Any, link: Link) -> None:
        """Install the adapter's hooks on `target`. It must do no I/O."""
