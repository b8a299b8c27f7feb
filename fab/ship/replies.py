"""The base model and the parser for gh's JSON output."""

import json

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel


class Reply(BaseModel):
    """An object in gh's JSON output, whose keys are the field names in camel case."""

    model_config = ConfigDict(frozen=True, defer_build=True, alias_generator=to_camel)


class NamedNode(Reply):
    """An object of which only the name is requested, such as a branch."""

    name: str


def parse_reply[Model: BaseModel](model: type[Model], output: str) -> Model:
    """Parse gh's `output` as `model`. Raise ValueError, naming the first invalid field."""
    try:
        # `model_validate_json` rejects the surrogates of a branch name that is not UTF-8.
        return model.model_validate(json.loads(output))
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"])) or "top level"
        raise ValueError(f"{location}: {detail['msg']}") from None
