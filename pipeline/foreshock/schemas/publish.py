"""Writes the JSON Schemas in `schemas/` from the models: `python -m foreshock.schemas.publish FOLDER`."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from foreshock.schemas.alerts import Alert
from foreshock.schemas.config.root import Config
from foreshock.schemas.events import Event
from foreshock.schemas.plans.campaign import Campaign
from foreshock.schemas.policy import Policy

# Input models are described as they are validated, and output models as they are serialised.
PUBLISHED: dict[str, tuple[Any, JsonSchemaMode]] = {
    "event": (Event, "validation"),
    "config": (Config, "validation"),
    "campaign": (Campaign, "validation"),
    "alert": (Alert, "serialization"),
    "policy": (Policy, "serialization"),
}


def schema_text(name: str) -> str:
    model, mode = PUBLISHED[name]
    schema = TypeAdapter(model).json_schema(mode=mode)
    if name == "config":  # a file gives only the keys that it lays over the bundled rules and ladder
        for partial in ("Rule", "Step"):
            schema["$defs"].get(partial, {}).pop("required", None)
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2) + "\n"


if __name__ == "__main__":
    for published in PUBLISHED:
        Path(sys.argv[1], f"{published}.schema.json").write_text(schema_text(published))
