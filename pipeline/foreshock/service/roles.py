"""What each role runs."""

from collections.abc import Awaitable, Callable
from functools import partial

from foreshock.agents import deliver, forecast, scrape, topics
from foreshock.agents.assignment import run_singleton
from foreshock.agents.runtime import AgentApp
from foreshock.delivery.messages import Templates
from foreshock.errors import UserError
from foreshock.schemas.config.root import Config
from foreshock.web.backend import Backend

Work = Callable[[], Awaitable[None]]


def check(config: Config) -> None:
    """Refuse, before anything starts, roles that could not do their work."""
    if not config.kafka and (absent := {"web", "watch", "record"} - set(config.roles)):
        raise UserError(
            f"roles: without kafka this is the only process, so it needs {', '.join(sorted(absent))} too; "
            "add that, or configure kafka to split the roles"
        )
    if not config.clickhouse and "forecast" in config.roles and "record" not in config.roles:
        raise UserError("roles: without clickhouse, history is in the process that has `record`; put `forecast` there")
    if config.templates_dir and "deliver" in config.roles:
        Templates(config.base_url, config.templates_dir)


def sources(backend: Backend) -> dict[str, Work]:
    """The roles that write to the log. They stop first, so that the others can finish what they wrote."""
    config, journal = backend.config, backend.journal
    work: dict[str, Work] = {
        "scrape": partial(run_singleton, journal.log, "scrape", lambda: scrape.run(config, journal)),
        "forecast": partial(
            run_singleton,
            journal.log,
            "forecast",
            lambda: forecast.run(config, journal, backend.status_cache, backend.history),
        ),
        "topics": partial(topics.run, config, journal),
    }
    return {role: run for role, run in work.items() if role in config.roles}


def delivery(backend: Backend, app: AgentApp) -> dict[str, Work]:
    config, journal = backend.config, backend.journal
    run = partial(deliver.run, app, config, journal, backend.status_cache)
    return {"deliver": partial(run_singleton, journal.log, "deliver", run)} if "deliver" in config.roles else {}
