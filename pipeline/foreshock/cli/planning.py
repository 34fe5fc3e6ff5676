"""Shared by the planning commands: running a planner in the service or locally, and printing a plan."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from pydantic import BaseModel

from foreshock.cli import client
from foreshock.cli.arguments import user_name
from foreshock.cli.output import print_json, print_table, printable
from foreshock.planning.context import PlanningContext
from foreshock.schemas.config.loading import validated
from foreshock.schemas.config.root import Config
from foreshock.schemas.controls import Control
from foreshock.schemas.plans.plan import PlanResult
from foreshock.schemas.plans.quota import Quota

Model = TypeVar("Model", bound=BaseModel)
Question = TypeVar("Question", bound=BaseModel)
Shown = TypeVar("Shown", bound=PlanResult)


def add_plan_arguments(parser: argparse.ArgumentParser, *more_formats: str) -> None:
    parser.add_argument("--format", choices=["table", "json", *more_formats], default="table")
    client.add_url_argument(parser)


def question_from(args: argparse.Namespace, model: type[Model], /, **more: object) -> Model:
    """Flags carry the names of the question's fields."""
    given = {name: getattr(args, name, None) for name in model.model_fields} | more
    return validated(model, {name: value for name, value in given.items() if value is not None}, "arguments")


def run_planner(
    args: argparse.Namespace,
    config: Config,
    route: str,
    question: Question,
    answer: type[Model],
    planner: Callable[[PlanningContext, Question], Model],
) -> Model:
    """The running service's answer to `route`, such as "POST /v1/gates", or else the same planner's, run here."""
    if client.is_running(config, args.url):
        method, path = route.split(" ")
        body = question.model_dump(mode="json", exclude_unset=True)
        return answer.model_validate(client.call(config, method, path, body, url=args.url))
    with local_context(config) as context:
        return planner(context, question)


def show(plan: Shown, form: str, print_details: Callable[[Shown], None]) -> None:
    """A closed pipe ends the printing but not the command, since its exit code may be a verdict."""
    try:
        if form == "json":
            print_json(plan.model_dump(mode="json"))
        else:
            print(printable(plan.summary), end="\n\n")
            print_details(plan)
            if plan.assumptions:
                print("Assumptions:", *(f"- {printable(each)}" for each in plan.assumptions), sep="\n")
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_rows(rows: Iterable[Mapping[str, object]]) -> None:
    """A table and a blank line, without the columns of which nothing is known. No rows print nothing."""
    if body := list(rows):
        known = [name for name in body[0] if any(row[name] is not None for row in body)]
        print_table(known, [[row[name] for name in known] for row in body])
        print()


def quota_columns(quota: Quota | None) -> dict[str, object]:
    tokens, requests = (quota.tokens_per_minute, quota.requests_per_minute) if quota else (None, None)
    return {"tokens/min needed": tokens, "requests/min needed": requests}


def rounded(value: float | None) -> float | None:
    """Rounded to about three significant digits, since these are estimates."""
    return value and (round(value) if abs(value) >= 100 else float(f"{value:.3g}"))


@contextmanager
def local_context(config: Config) -> Iterator[PlanningContext]:
    import asyncio

    from foreshock.history.store import History

    with History.open(config) as history:
        context = PlanningContext(config, history, user_name())
        yield context
    if context.controls:
        asyncio.run(_append_to_log(config, context.controls))


async def _append_to_log(config: Config, controls: list[Control]) -> None:
    """The service acts on them when it next starts."""
    from foreshock.log.journal import Journal

    async with Journal.open(config) as journal:
        for control in controls:
            await journal.control(control)
