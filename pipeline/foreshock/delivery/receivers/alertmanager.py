"""Prometheus Alertmanager, API v2. An alert is its label set, and fires for as long as its lease is renewed.

An alert that becomes a page gets other labels, and so is a second one. The first goes on firing beside it, since
ending it would tell its route that the trouble is over.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from foreshock.delivery.outbox import Notification, in_form_of
from foreshock.delivery.receivers.base import HttpPost, Receiver
from foreshock.schemas.alerts import Alert
from foreshock.schemas.config.delivery import AlertmanagerReceiver
from foreshock.schemas.fields import rfc3339

RENEW_EVERY_S = 60
LEASE_S = 4 * RENEW_EVERY_S
# A resolve that ends even slightly in Alertmanager's future is merged with the longer lease, and keeps firing.
CLOCK_SKEW_S = 10
_PATH = "/api/v2/alerts"


class Alertmanager(Receiver[AlertmanagerReceiver]):
    refusals = frozenset({400, 422})

    def posts(self, notification: Notification, now_s: float) -> list[HttpPost]:
        alert, previous = notification.alert, notification.previous
        forms = [*([alert] if alert.state == "firing" else []), *filter(None, [previous]), *notification.earlier]
        ends_s = now_s + LEASE_S if alert.state == "firing" else now_s - CLOCK_SKEW_S
        distinct = {(form.tier, form.page): in_form_of(form, alert) for form in forms}
        entries = [self._entry(each, now_s, ends_s) for each in distinct.values()]
        return [self._post(entries, self._alerts_url())]

    def renewal(
        self, firing: Iterable[Alert], resolved: Iterable[tuple[float, Alert]], analysis_is_live: bool, now_s: float
    ) -> HttpPost | None:
        """Resend all firing and recently resolved alerts, since Alertmanager forgets them when it restarts."""
        entries = [self._entry(alert, now_s, now_s + LEASE_S) for alert in firing]
        entries += [self._entry(alert, at_s, at_s - CLOCK_SKEW_S) for at_s, alert in resolved]
        if self.settings.heartbeat and analysis_is_live:
            entries.append(_heartbeat(now_s))
        return self._post(entries, self._alerts_url()) if entries else None

    def _alerts_url(self) -> str:
        parts = urlsplit(self.settings.url.get_secret_value())
        return parts._replace(path=parts.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()

    def _entry(self, alert: Alert, now_s: float, ends_s: float) -> dict[str, object]:
        message = self.templates.message(alert, on_call=alert.page)
        annotations = {
            "summary": message.title,
            "description": message.body,
            "runbook_url": message.runbook_url,
            "incident_url": message.incident_url,
            "cause": alert.cause,
            "replicas": alert.replicas,
        }
        return {
            "labels": _labels(alert),
            "annotations": {name: str(value) for name, value in annotations.items() if value is not None},
            "startsAt": rfc3339(min(alert.started, now_s - CLOCK_SKEW_S)),  # event time may run ahead of the clock
            "endsAt": rfc3339(ends_s),
            "generatorURL": message.incident_url,
        }


def _labels(alert: Alert) -> dict[str, str]:
    return {
        "alertname": alert.kind,
        "service": "foreshock",
        "pool": alert.pool,
        "tier": alert.tier,
        "severity": "critical" if alert.page else "info" if alert.tier == "notice" else "warning",
        "page": str(alert.page).lower(),
        "alert_id": alert.id,
    }


def _heartbeat(now_s: float) -> dict[str, object]:
    return {
        "labels": {"alertname": "ForeshockHeartbeat", "service": "foreshock", "severity": "none"},
        "annotations": {"summary": "Foreshock is watching. Route this to a dead man's switch."},
        "startsAt": rfc3339(now_s - CLOCK_SKEW_S),
        "endsAt": rfc3339(now_s + LEASE_S),
    }
