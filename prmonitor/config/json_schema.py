"""The JSON Schema of the config file, for editors."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from prmonitor.config.schema import Config
from prmonitor.config.settings import listed


class _Generator(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Descriptions give the defaults, most of which are not JSON. Any key may be left empty."""
        inner = self.generate_inner(schema["schema"])
        if "type" in inner and "enum" not in inner:
            return inner | {"type": [*dict.fromkeys([*listed(inner["type"]), "null"])]}
        return self.get_union_of_schemas([inner, {"type": "null"}])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> str:
    schema = Config.model_json_schema(schema_generator=_Generator)
    models = schema["$defs"]
    # The shorthand that `expand` and the loader accept.
    labels = models["LabelsConfig"]
    labels["properties"] |= models["LabelSource"]["properties"]
    labels["required"].remove("sources")
    models["Endpoint"]["type"] = ["object", "string"]
    schema["patternProperties"] = {"^x-": {}}
    for model in models.values():
        del model["title"]
    schema |= {"$schema": _Generator.schema_dialect, "title": "prmonitor"}
    return json.dumps(schema, indent=2, sort_keys=True) + "\n"
