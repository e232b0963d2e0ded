"""Pydantic's findings, in our own words."""

import re
from typing import Any

_WHOLE, _NUMBER = "must be a whole number", "must be a number"
_SENTENCES = {
    "missing": "must be given",
    "extra_forbidden": "is not a known field: /openapi.json lists them",
    "json_invalid": "must be JSON",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "less_than": "must be below {lt}",
    "string_too_short": "must not be empty",
    "string_too_long": "must be at most {max_length} characters long",
    "string_pattern_mismatch": "must match {pattern}",
    "greater_than": "must be above {gt}",
    "too_short": "must not be empty",
    "too_long": "must have at most {max_length} entries",
    "string_type": "must be text",
    "string_unicode": "must be text in UTF-8",
    "list_type": "must be a list",
    "dict_type": "must be a JSON object",
    "model_attributes_type": "must be a JSON object",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "int_type": _WHOLE,
    "int_parsing": _WHOLE,
    "float_type": _NUMBER,
    "float_parsing": _NUMBER,
    "finite_number": _NUMBER,
    "literal_error": "must be {expected}",
    "value_error": "{error}",
}
_TYPE = re.compile(
    r"constrained-|(list|literal|function-after|)\["
)  # in a place, pydantic names each type that it tried
_UNITS = dict.fromkeys(("min_runtime", "grace", "timeout", "saves", "lifetime", "wait"), " seconds") | {
    "memory": " bytes"
}


def describe(fault: dict[str, Any]) -> str:
    if isinstance(fault.get("input"), bytes):
        return "the request body must be JSON, sent with the header `Content-Type: application/json`"
    kind = fault["type"]
    place = ".".join(
        str(part)[:40] for part in fault["loc"][1:] if kind != "json_invalid" and not _TYPE.match(str(part))
    )
    limits = {
        key: f"{value:,.3f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
        for key, value in fault.get("ctx", {}).items()
    }
    unit = _UNITS.get(place, "") if "_than" in kind else ""
    return f"{place or 'the request body'} {_SENTENCES.get(kind, 'is not valid').format_map(limits)}{unit}"
