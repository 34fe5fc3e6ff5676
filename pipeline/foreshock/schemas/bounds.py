"""Bounds on the numbers that people give, wide enough for any real use and narrow enough for safe arithmetic.

An earlier release accepted more, and logs and checkpoints still hold what it did. Reading those with the context
`STORED` moves a number to its nearest bound instead of refusing it.
"""

from typing import Any

from pydantic import BaseModel, ValidationInfo, model_validator

STORED = {"stored": True}

COUNT_MAX = 2**31 - 1
REPLICAS_MAX = 1_000_000
DURATION_MAX_S = 10**9  # over 30 years, for those who mean never
YEAR_S = 366 * 86_400
AMOUNT_MAX = 10**18


class Bounded(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _bring_stored_within_bounds(cls, given: Any, info: ValidationInfo) -> Any:
        if info.context is not STORED or not isinstance(given, dict):
            return given
        within = dict(given)
        for name, field in cls.model_fields.items():
            if type(within.get(name)) in (int, float):
                for bound in field.metadata:
                    within[name] = max(within[name], getattr(bound, "ge", within[name]))
                    within[name] = min(within[name], getattr(bound, "le", within[name]))
        return within
