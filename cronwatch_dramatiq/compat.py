"""Every difference between the supported Dramatiq versions. No private name is used."""

from typing import Any


def resolve_declared_actor(broker: Any, actor: Any) -> Any:
    """For actors that precede the middleware, Dramatiq 1 gives `after_declare_actor` a name."""
    return broker.get_actor(actor) if isinstance(actor, str) else actor
