"""`foreshock size`: the replicas that a load needs and their cost, or a provider's quota."""

import argparse
import json
from pathlib import Path

from foreshock.cli.planning import (
    add_plan_arguments,
    print_rows,
    question_from,
    quota_columns,
    rounded,
    run_planner,
    show,
)
from foreshock.errors import UserError
from foreshock.planning.sizing.memory import shape_from
from foreshock.planning.words import CEILING_WORDS
from foreshock.schemas.config.root import Config
from foreshock.schemas.plans.sizing import Sizing, SizingQuestion

_GROUPS = {
    "the request (default: from history)": "input_tokens output_tokens",
    "a burst": "users fleet_tokens_per_s margin",
    "replicas and cost (default: from history and the pool's settings)": (
        "p50_rps p90_rps peak_rps replica_rps replica_usd_per_hour reserved_usd_per_hour"
    ),
    "KV memory": "layers kv_heads head_dim parameters_b weight_bits kv_bits gpu_memory_gib gpus memory_share",
    "what if (several make one case)": "if_traffic if_prompts if_answers if_kv_bits if_shared_prefix",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pool", help="whose history and settings to use (default: the only pool)")
    add_plan_arguments(parser)
    for title, names in _GROUPS.items():
        group = parser.add_argument_group(title)
        if title == "KV memory":
            group.add_argument(
                "--model-config", type=Path, metavar="FILE", help="the model's config.json, for the next three"
            )
        for name in names.split():
            field = SizingQuestion.model_fields[name]
            text = str(field.description).rstrip(".") + (
                "" if field.default is None else f" (default: {field.default})"
            )
            group.add_argument(f"--{name.replace('_', '-')}", type=float, metavar="N", help=text[0].lower() + text[1:])


def run(args: argparse.Namespace, config: Config) -> int:
    from foreshock.planning.sizing.size import size

    shape = _shape_in(args.model_config) if args.model_config else {}
    question = question_from(args, SizingQuestion, **{k: v for k, v in shape.items() if getattr(args, k) is None})
    show(run_planner(args, config, "POST /v1/sizings", question, Sizing, size), args.format, _print_tables)
    return 0


def _shape_in(path: Path) -> dict[str, object]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise UserError(f"{path}: is not a JSON object; name the config.json that comes with the model")
    return shape_from(content)


def _print_tables(sizing: Sizing) -> None:
    print_rows(
        {
            "tier": tier.name.replace("_", " "),
            "requests/s": rounded(tier.requests_per_s),
            "replicas": tier.replicas,
            "total": tier.total_replicas,
            "in use %": round(100 * tier.used_share),
            "reserved $/month": rounded(tier.reserved_usd_per_month),
            "on demand $/month": rounded(tier.on_demand_usd_per_month),
            "buy": tier.buy and tier.buy.replace("_", " "),
        }
        for tier in sizing.tiers
    )
    print_rows(
        {
            "demand": level.name.replace("_", " "),
            "requests/s": rounded(level.requests_per_s),
            "quota used %": round(100 * level.load),
            **quota_columns(level.needed),
        }
        for level in (sizing.quota.levels if sizing.quota else [])
    )
    if growth := sizing.growth:
        row = {
            "weekly peak, replicas now": growth.peak_replicas_now,
            "in 90 days": growth.peak_replicas_in_90_days,
            "range": f"{growth.peak_replicas_in_90_days_low} to {growth.peak_replicas_in_90_days_high}",
            "requests/s then": rounded(growth.peak_rps_in_90_days),
            "limit": growth.max_replicas,
        }
        print_rows([row])
    if memory := sizing.memory:
        row = {
            "KV KiB a token": rounded(memory.kv_bytes_per_token / 1024),
            "weights GiB": rounded(memory.weights_gib),
            "KV cache GiB": rounded(memory.kv_gib),
            "KV tokens": memory.kv_tokens,
        }
        print_rows([row])
    print_rows(
        {
            "what if": case.name,
            "burst tokens": rounded(case.burst_tokens),
            "at once a replica": case.concurrency,
            "requests/s a replica": rounded(case.replica_rps),
            "bound by": case.binding and CEILING_WORDS[case.binding],
            "peak replicas": case.peak_replicas,
            "$/month": rounded(case.usd_per_month),
            **quota_columns(case.peak_quota),
        }
        for case in sizing.what_ifs
    )
