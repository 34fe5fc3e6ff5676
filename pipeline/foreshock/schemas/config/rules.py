"""An alert rule, as `alerts/rules.yaml` and the `rules` section write it."""

from pydantic import Field

from foreshock.schemas.alerts import Tier
from foreshock.schemas.bounds import AMOUNT_MAX, DURATION_MAX_S
from foreshock.schemas.config.section import Section


class Rule(Section):
    enabled: bool = True
    tier: Tier
    page: bool = False
    above: float = Field(ge=-AMOUNT_MAX, le=AMOUNT_MAX)
    """The rule's signal is bad above this; `alerts/rules.yaml` says what each signal is."""
    clear_below: float | None = Field(default=None, ge=-AMOUNT_MAX, le=AMOUNT_MAX)
    """Once firing, the signal is good at or below this. Defaults to `above`."""
    hold_s: float = Field(default=0, ge=0, le=DURATION_MAX_S)
    """How long the signal must stay bad before the alert fires."""
    clear_s: float = Field(default=0, ge=0, le=DURATION_MAX_S)
    """How long it must stay good before the alert resolves."""
