"""Reads the Prometheus text format.

A page has hundreds of lines and the same series on every visit, so lines are picked by name and each series'
labels are parsed once. A line that cannot be parsed is skipped.
"""

import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

_LINE = re.compile(
    r'^[ \t]*([a-zA-Z_][\w:]*+)[ \t]*+(\{(?:[^"}\n]++|"(?:[^"\\\n]++|\\.)*+"){0,512}+\})?[ \t]*([^\s{]\S*)',
    re.MULTILINE,
)
_MAX_LABELS_CHARS = 8192


class MetricSample(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float


def plain_name(name: str) -> str:
    """One spelling for a metric that routers, collectors and Ray Serve rename on the way.

    >>> plain_name("ray_vllm:num_requests_waiting")
    'vllm_num_requests_waiting'
    """
    return name.removeprefix("ray_").replace(":", "_")


def parse_exposition(text: str, wanted: Container[str]) -> list[MetricSample]:
    """The samples whose plain names are wanted."""
    samples = []
    for spelt, labels, value in _LINE.findall(text):
        if (name := plain_name(spelt)) in wanted and len(labels) <= _MAX_LABELS_CHARS:
            try:
                samples.append(MetricSample(name, _parse_labels(labels), float(value)))
            except (ValueError, IndexError):
                continue
    return samples


@lru_cache(maxsize=16_384)
def _parse_labels(labels: str) -> Mapping[str, str]:
    (family,) = text_string_to_metric_families(f"series{labels} 0\n")
    return family.samples[0].labels
