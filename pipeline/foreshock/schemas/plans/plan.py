"""The base classes of planning results."""

from pydantic import BaseModel, ConfigDict

from foreshock.schemas.fields import Time


class PlanModel(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, allow_inf_nan=False)


class PlanResult(PlanModel):
    made: Time
    summary: str
    """The answer in a sentence or two."""
    assumptions: list[str] = []
    """What the answer rests on, and where each figure came from."""
