"""Reads a log from outside the service."""

from foreshock.log.base import SHORT_WAIT_S, reached


async def read_to_end(log, topic, reader):
    ends, entries = await log.ends(topic), []
    while not reached(reader.positions, ends):
        entries += await reader.read(SHORT_WAIT_S)
    return entries


async def entries_of(log, topic):
    async with log.tail(topic, dict.fromkeys(range(log.partitions), 0)) as reader:
        return await read_to_end(log, topic, reader)
