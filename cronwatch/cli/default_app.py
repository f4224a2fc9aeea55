"""The app of a command that is given none: the hostname, unless that changes between runs."""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path

from cronwatch.config import get_state_directory
from cronwatch.errors import StoreError, StoreNotFoundError
from cronwatch.store.url import StoreUrl
from cronwatch.system.files import replace_file
from cronwatch.system.hostname import get_hostname
from cronwatch.text import compute_digest
lazy from cronwatch.services.commands import CommandService

_HOSTS_PATH = Path("/etc/hosts")
_LOOKUP_SECONDS = 3.0
# A container's id, short or whole; an ECS task's id with its suffix; a UUID, whole or truncated.
_RANDOM_HOSTNAME = (
    r"[\da-f]{12}|[\da-f]{64}|[\da-f]{32}(-\d+)?|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{4,12}"
)

# Kubernetes generates a pod's name from a prefix of at most 58 characters and 5 of this alphabet.
_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"
# A Deployment's template hash has up to 10 characters, and encodes decimal digits as [4-9bcdf].
_TEMPLATE_HASH = rf"{_GENERATED}{{8,10}}|[4-9bcdf]{{6,7}}"
_POD_NAME_PATTERNS = (
    # A Deployment's or a CronJob's pod; the number is the scheduled time.
    rf"(.+)-(?:{_TEMPLATE_HASH}|\d{{5,10}})-{_GENERATED}{{5}}",
    # A StatefulSet's pod or an indexed Job's, which a CronJob may have created.
    r"(.+?)(?:-\d{8})?-\d{1,4}",
    # A Job's or a DaemonSet's pod.
    rf"(.+)-{_GENERATED}{{5}}",
    # A truncated prefix, which ends in a part of the hash, of the time or of the workload's name.
    rf"(?=.{{63}}$)(.+?)(?:-(?:\d{{1,10}}|{_GENERATED}{{1,10}}))?{_GENERATED}{{5}}",
)


def resolve_default_app(store_url: StoreUrl) -> str | None:
    """Return None if the hostname is random and the store has no app of that name."""
    hostname = get_hostname()
    app: str | None = parse_workload_name(hostname) if _is_in_pod() else hostname
    if re.fullmatch(_RANDOM_HOSTNAME, hostname):
        app = None
    return hostname if app == hostname or _is_app_stored(hostname, store_url) else app


def parse_workload_name(hostname: str) -> str:
    pod_name = hostname.partition(".")[0]
    matches = (re.fullmatch(pattern, pod_name) for pattern in _POD_NAME_PATTERNS)
    return next((match[1] for match in matches if match), hostname)


def _is_in_pod() -> bool:
    """False on the host's network, where the hostname is the node's.

    The kubelet's header in /etc/hosts also identifies a pod under cron, which clears the variable.
    """
    header = b""
    with suppress(OSError), _HOSTS_PATH.open("rb") as hosts_file:
        header = hosts_file.readline()
    if header.startswith(b"# Kubernetes-managed hosts file"):
        return b"host network" not in header
    return "KUBERNETES_SERVICE_HOST" in os.environ


def _is_app_stored(app: str, store_url: StoreUrl) -> bool:
    """The answer is cached, so that later runs start at once and an outage cannot change it."""
    cache_path = (
        get_state_directory() / f"host-app-{compute_digest(store_url.get_journal_key(), app)}"
    )
    with suppress(OSError):
        return cache_path.read_bytes() == b"1"
    queries = CommandService.open(store_url).queries
    answers: list[bool] = []

    def query_store() -> None:
        try:
            answers.append(app in queries.list_app_names())
        except StoreNotFoundError:
            answers.append(False)
        except StoreError:
            pass  # the client reports it

    thread = threading.Thread(target=query_store, name="cronwatch-app-lookup", daemon=True)
    thread.start()
    thread.join(_LOOKUP_SECONDS)
    if not answers:
        return False
    with suppress(OSError):
        cache_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(cache_path, b"1" if answers[0] else b"0")
    return answers[0]
