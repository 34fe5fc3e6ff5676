"""Pings a dead man's switch, but only while the analysis is live, so that a stalled analysis trips the switch."""

import asyncio
import logging
from collections.abc import Callable

from prometheus_client import Counter

from foreshock.delivery import transport
from foreshock.schemas.config.delivery import Heartbeat

logger = logging.getLogger(__name__)

RETRY_S = 5.0
_BEATS = Counter("foreshock_heartbeats_total", "Beats sent to the dead man's switch.", ["result"])


async def beat(settings: Heartbeat, analysis_is_live: Callable[[], bool]) -> None:
    """Runs until cancelled."""
    async with transport.open_session() as session:
        while True:
            sent = False
            if analysis_is_live():
                result = await transport.send(session, "GET", settings.url.get_secret_value())
                sent = result.status is not None and 200 <= result.status < 300
                _BEATS.labels("accepted" if sent else "failed").inc()
                if not sent:
                    logger.warning("heartbeat: %s", result.description)
            await asyncio.sleep(settings.interval_s if sent else min(RETRY_S, settings.interval_s))
