"""What every section of the configuration has in common."""

from pydantic import ConfigDict

from foreshock.schemas.bounds import Bounded


class Section(Bounded):
    """Refuses unknown keys, since a misspelt setting would otherwise be ignored in silence."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )
