"""Incident history. An incident is also part of its job's state until it is finalized."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import or_, select

from cronwatch.rules.state import IncidentState
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import alerts, channels, deliveries, incidents


def save_incidents(
    transaction: Transaction, changed: Collection[tuple[int, IncidentState]]
) -> None:
    """Insert or replace the incidents in `changed`, each paired with its job's id."""
    rows = {
        incident.id: {
            "id": incident.id,
            "app_id": transaction.app_id,
            "job_id": job_id,
            "kind": incident.kind,
            "cause": incident.cause,
            "at": incident.at,
            "opened_at": incident.opened_at,
            "closed_at": incident.closed_at,
            "is_finalized": incident.is_finalized,
        }
        for job_id, incident in changed
    }
    transaction.execute_by_keys(incidents.delete().where(InKeys(incidents.c.id)), rows)
    transaction.execute_many(incidents.insert(), list(rows.values()))


def list_affected_job_ids(transaction: Transaction) -> list[int]:
    """Return the app's jobs that have an incident that is not finalized."""
    query = select(incidents.c.job_id).where(
        incidents.c.app_id == transaction.app_id, ~incidents.c.is_finalized
    )
    return list(transaction.execute(query.distinct()).scalars())


def list_channel_ids(transaction: Transaction, incident_ids: Collection[str]) -> frozenset[int]:
    """Return the channels for which an alert or a reminder of these incidents was enqueued."""
    query = select(deliveries.c.channel_id).join_from(
        alerts, deliveries, deliveries.c.alert_id == alerts.c.id
    )
    return frozenset(
        row.channel_id
        for column in (alerts.c.incident, alerts.c.follows)
        for row in transaction.select_by_keys(query.where(InKeys(column)), incident_ids)
    )


def list_latest_incidents(transaction: Transaction, job_id: int, limit: int) -> list[Any]:
    query = select(incidents).where(incidents.c.job_id == job_id)
    return list(transaction.execute(query.order_by(incidents.c.opened_at.desc()).limit(limit)))


def list_deliveries(transaction: Transaction, incident_ids: Collection[str]) -> list[Any]:
    """Return a row per alert and channel, for the alerts that open or follow these incidents."""
    query = (
        select(alerts, channels.c.name, deliveries.c.state, deliveries.c.error)
        .join_from(alerts, deliveries, deliveries.c.alert_id == alerts.c.id)
        .join(channels, channels.c.id == deliveries.c.channel_id)
        .where(or_(alerts.c.incident.in_(incident_ids), alerts.c.follows.in_(incident_ids)))
    )
    return list(transaction.execute(query.order_by(alerts.c.id)))
