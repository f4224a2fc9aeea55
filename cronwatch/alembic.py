"""Excludes cronwatch's tables from the host's Alembic autogenerate, which would drop them."""

from cronwatch.store import PREFIX


def include_name(name: str | None, type_: str, parent_names: object) -> bool:
    """Pass this to `context.configure(include_name=...)` in env.py."""
    return not (type_ == "table" and name is not None and name.startswith(PREFIX))
