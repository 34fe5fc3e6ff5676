"""The base class of the models that Foreshock publishes."""

from pydantic import BaseModel, ConfigDict


class DocumentedModel(BaseModel):
    """The docstring under each field becomes its description in the JSON Schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)
