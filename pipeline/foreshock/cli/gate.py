"""`foreshock gate`: whether a rollout may go to its next stage, as an exit code."""

import argparse
import time

from foreshock.cli.planning import add_plan_arguments, print_rows, question_from, rounded, run_planner, show
from foreshock.schemas.config.root import Config
from foreshock.schemas.periods import moment_s
from foreshock.schemas.plans.rollout import GateDecision, GateQuestion, Verdict

EXIT_CODES: dict[Verdict, int] = {"promote": 0, "hold": 3, "rollback": 4}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 to promote, 3 to hold and 4 to roll back; 2 is a wrong call and 1 an outage."
    parser.add_argument("version", help="the new version, as its requests name it")
    parser.add_argument("--pool", help="(default: the only pool)")
    parser.add_argument("--baseline", metavar="VERSION", help="what to compare with (default: the busiest other)")
    parser.add_argument(
        "--stage", type=float, metavar="PERCENT", help="the share it is meant to have (default: read from the traffic)"
    )
    parser.add_argument(
        "--since", metavar="TIME", help="when the stage began, such as 35m or RFC 3339 (default: read from the traffic)"
    )
    parser.add_argument("--at", metavar="TIME", help="decide as of this time (default: now)")
    add_plan_arguments(parser)


def run(args: argparse.Namespace, config: Config) -> int:
    from foreshock.planning.rollout.gate import decide

    at_s = args.at and moment_s("--at", args.at, time.time())
    since_s = args.since and moment_s("--since", args.since, at_s or time.time())
    question = question_from(args, GateQuestion, at=at_s, since=since_s)
    decision = run_planner(args, config, "POST /v1/gates", question, GateDecision, decide)
    show(decision, args.format, _print_tables)
    return EXIT_CODES[decision.verdict]


def _print_tables(decision: GateDecision) -> None:
    print_rows(
        {
            "metric": check.metric,
            "old": rounded(check.baseline),
            "new": rounded(check.candidate),
            "limit": rounded(check.limit),
            "state": check.state,
            "note": check.note or None,
        }
        for check in decision.checks
    )
    if extra := decision.extra_demand:
        print_rows(
            {
                "a request's": name,
                "old": rounded(change.baseline),
                "new": rounded(change.candidate),
                "change": f"{change.ratio - 1:+.0%}",
                "95% interval": f"{change.ratio_low - 1:+.0%} to {change.ratio_high - 1:+.0%}",
            }
            for name, change in {"input tokens": extra.input_tokens, "output tokens": extra.output_tokens}.items()
            if change
        )
