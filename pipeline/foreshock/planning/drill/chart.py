"""A drill as a picture: for each surge, the replicas paid for and the share of requests missed, minute by minute."""

from collections.abc import Iterator, Sequence
from html import escape
from math import ceil

from foreshock.schemas.plans.drill import Drill, Strategy, SurgeResult

LABELS: dict[Strategy, str] = {
    "no_action": "no action",
    "queue_threshold": "queue threshold",
    "target_tracking": "target tracking",
    "foreshock": "Foreshock",
    "foreshock_with_ladder": "Foreshock + ladder",
}
# Told apart by dash as well as by colour.
_STROKES: dict[Strategy, str] = {
    "no_action": 'stroke="#8c8c8c" stroke-dasharray="2 3"',
    "queue_threshold": 'stroke="#d55e00" stroke-dasharray="7 3"',
    "target_tracking": 'stroke="#cc79a7" stroke-dasharray="9 3 2 3"',
    "foreshock": 'stroke="#0072b2"',
    "foreshock_with_ladder": 'stroke="#009e73" stroke-dasharray="1 5" stroke-linecap="round"',
}
_WIDTH, _HEAD, _ROW = 920, 50, 210
_PLOT_WIDTH, _PLOT_HEIGHT = 380, 125
_BARS = " ▁▂▃▄▅▆▇█"


def svg(drill: Drill) -> str:
    height = _HEAD + _ROW * len(drill.surges)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        f"<title>{escape(drill.summary)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="20" y="28" font-size="15" font-weight="bold">Simulated drill</text>',
    ]
    x = 170
    for strategy in drill.totals:
        label = LABELS[strategy]
        parts.append(f'<path d="M{x} 24h30" stroke-width="2" {_STROKES[strategy]}/>')
        parts.append(f'<text x="{x + 36}" y="28">{label}</text>')
        x += 58 + 6 * len(label)
    for place, surge in enumerate(drill.surges):
        parts += [f'<g transform="translate(0 {_HEAD + _ROW * place})">', *_row(surge), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def text_lines(surge: SurgeResult) -> Iterator[str]:
    """The same for a terminal, with a character for every two minutes."""
    most = max(max(play.replicas_by_minute) for play in surge.plays.values())
    yield f"{'':21}{f'replicas, 0 to {most:.0f}':48}missed, 0 to 100%"
    for strategy, play in surge.plays.items():
        replicas, missed = _bars(play.replicas_by_minute, most), _bars(play.missed_share_by_minute, 1)
        yield f"{LABELS[strategy]:21}{replicas}   {missed}".rstrip()


def _bars(series: Sequence[float], top: float) -> str:
    peaks = (max(series[start : start + 2]) / top for start in range(0, len(series), 2))
    return "".join(_BARS[round(peak * (len(_BARS) - 1))] for peak in peaks)


def _row(surge: SurgeResult) -> Iterator[str]:
    replicas = {strategy: play.replicas_by_minute for strategy, play in surge.plays.items()}
    missed = {name: [100 * share for share in play.missed_share_by_minute] for name, play in surge.plays.items()}
    yield f'<text x="20" y="14" font-weight="bold">{surge.name}: {escape(surge.description)}</text>'
    yield from _plot(50, "Replicas", replicas, top=2 * ceil(max(map(max, replicas.values())) / 2))
    yield from _plot(510, "Requests that missed the objective, %", missed, top=100)


def _plot(left: int, title: str, lines: dict[Strategy, list[float]], top: int) -> Iterator[str]:
    minutes = max(map(len, lines.values()))
    yield f'<g transform="translate({left} 44)"><text y="-9">{title}</text>'
    for level in (0, top // 2, top):
        y = _PLOT_HEIGHT * (1 - level / top)
        yield f'<path d="M0 {y}h{_PLOT_WIDTH}" stroke="#ddd"/><text x="-6" y="{y + 4}" text-anchor="end">{level}</text>'
    for minute in range(0, minutes + 1, 30):
        x = _PLOT_WIDTH * minute / minutes
        yield f'<text x="{x:.0f}" y="{_PLOT_HEIGHT + 17}" text-anchor="middle">{minute} min</text>'
    for strategy, series in lines.items():
        points = " ".join(
            f"{_PLOT_WIDTH * (minute + 0.5) / minutes:.1f},{_PLOT_HEIGHT * (1 - value / top):.1f}"
            for minute, value in enumerate(series)
        )
        yield f'<polyline points="{points}" fill="none" stroke-width="2" {_STROKES[strategy]}/>'
    yield "</g>"
