"""The settings that decisions depend on. They travel through the log, so they hold no secrets."""

from pydantic import Field

from foreshock.schemas.bounds import COUNT_MAX
from foreshock.schemas.config.ladder import LadderConfig
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.config.rules import Rule
from foreshock.schemas.config.section import Section


class WatchConfig(Section):
    pools: dict[str, PoolConfig] = {}
    pool_defaults: PoolConfig = PoolConfig()
    """For pools that are not listed, and for keys that a listed pool leaves out."""
    max_pools: int = Field(default=1000, ge=1, le=COUNT_MAX)
    """Unlisted pools that one partition watches. Past it, names that have never served give way to new ones."""
    rules: dict[str, Rule] = {}
    """Laid over `alerts/rules.yaml`, key by key."""
    ladder: LadderConfig = LadderConfig()
    """Laid over `alerts/ladder.yaml`, key by key."""

    def pool(self, name: str) -> PoolConfig:
        return self.pools.get(name, self.pool_defaults)
