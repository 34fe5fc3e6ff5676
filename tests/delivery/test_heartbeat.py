import asyncio

from foreshock.delivery import heartbeat
from foreshock.schemas.config.delivery import Heartbeat
from tests.support.machine import wait_for
from tests.support.receivers import StandIn


async def test_the_heartbeat_stops_while_the_analysis_is_stalled(harness):
    looks = []

    def is_live():
        looks.append(harness.status_cache.is_analysis_live)
        return looks[-1]

    async def beats_after_a_while():
        seen = len(looks)
        await asyncio.to_thread(wait_for, lambda: len(looks) > seen + 2, "the heartbeat to look again")
        return len(switch.accepted)

    with StandIn() as switch:
        settings = Heartbeat(url=switch.url).model_copy(update={"interval_s": 0.01})
        await harness.show()
        beating = asyncio.create_task(heartbeat.beat(settings, is_live))
        assert await beats_after_a_while() > 0

        harness.now_s += 61
        stalled = await beats_after_a_while()
        assert await beats_after_a_while() == stalled

        await harness.show()
        assert await beats_after_a_while() > stalled
        beating.cancel()
