"""Routes, parameters, bodies and replies. Only what every OpenAPI generator agrees on is kept."""

import inspect
import json
from unittest.mock import MagicMock

from starlette.routing import WebSocketRoute

from fairgpu.api.app import create_app
from fairgpu.config.sign_in import SignIn


def facts():
    app = create_app(MagicMock(), False, SignIn(), None)
    document = app.openapi()
    schemas = Schemas(document["components"]["schemas"])
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from _operation(f"{method.upper()} {path}", operation, schemas)
    yield from schemas.of_replies()
    for route in _routes(app):
        if isinstance(route, WebSocketRoute):
            yield from _websocket(route)
        elif route.path != "/sign-in":  # a page of the dashboard
            yield from (f"{method} {route.path_format}" for method in route.methods - {"HEAD"})


def _routes(router):
    for route in router.routes:
        included = getattr(route, "original_router", None)  # newer FastAPIs keep included routers whole
        yield from _routes(included) if included else [route]


def _websocket(route):
    yield f"WebSocket {route.path}"
    for name, parameter in list(inspect.signature(route.endpoint).parameters.items())[1:]:
        if parameter.default is not parameter.empty:
            yield f"WebSocket {route.path} query {name} = {json.dumps(parameter.default)}"
        elif f"{{{name}}}" not in route.path:
            yield f"WebSocket {route.path} requires query {name}"


def _operation(route, operation, schemas):
    for parameter in operation.get("parameters", ()):
        name = f"{parameter['in']} {parameter['name']}"
        yield from schemas.of_input(route, name, parameter["schema"], parameter["required"])
    body = operation.get("requestBody", {})
    for media, content in body.get("content", {}).items():
        if body.get("required"):
            yield f"{route} requires body"
        if media == "application/json":
            yield from schemas.of_fields(route, "body ", content["schema"])
        else:
            yield f"{route} body takes {media}"
    for status, response in operation["responses"].items():
        for media, content in response.get("content", {"": {}}).items():
            shape = schemas.of_reply(content["schema"]) if content.get("schema") else media or "nothing"
            if status.startswith("2"):
                yield f"{route} replies {status} {shape}"
            elif status == "4XX":
                yield f"refusals reply {shape}"


class Schemas:
    def __init__(self, components):
        self._components, self._replied = components, []

    def of_input(self, route, name, schema, required):
        """Each type has a line, since accepting one more breaks nobody."""
        for option in self._options(schema):
            if option.get("type") != "null":
                yield from (f"{route} {name} takes {each}" for each in _values(option) or [self._type(option)])
                yield from self.of_fields(route, f"{name}.", option)
        yield f"{route} requires {name}" if required else f"{route} {name} = {_json(schema.get('default'))}"

    def of_fields(self, route, prefix, schema):
        for option in self._options(schema):
            for name, field in option.get("properties", {}).items():
                yield from self.of_input(route, prefix + name, field, name in option.get("required", ()))

    def of_reply(self, schema):
        """All its types are on one line, since a client would not expect one more."""
        return self._type(schema, named=True)

    def of_replies(self):
        for name, schema in self._replied:  # it grows as they refer to others
            for key, field in schema["properties"].items():
                sometimes = "" if key in schema.get("required", ()) else ", or is left out"
                yield f"{name}.{key} is {self.of_reply(field)}{sometimes}"
                yield from (f"{name}.{key} may be {each}" for one in self._options(field) for each in _values(one))

    def _options(self, schema):
        if "$ref" in schema:
            return [self._components[schema["$ref"].rpartition("/")[2]]]
        parts = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        return [option for part in parts for option in self._options(part)] if parts else [schema]

    def _type(self, schema, named=False):
        types = {self._one_type(option, named) for option in self._options(schema)}
        types -= {"integer"} if "number" in types else set()
        return " or ".join(sorted(types, key=lambda each: (each == "null", each)))

    def _one_type(self, schema, named):
        if "properties" in schema and named:
            if (schema["title"], schema) not in self._replied:
                self._replied.append((schema["title"], schema))
            return schema["title"]
        if "prefixItems" in schema:
            return f"tuple[{', '.join(self._type(item, named) for item in schema['prefixItems'])}]"
        if schema.get("type") == "array":
            return f"list[{self._type(schema['items'], named)}]"
        if isinstance(values := schema.get("additionalProperties"), dict) and values:
            return f"map[{self._type(values, named)}]"
        return schema.get("type", "anything")


def _values(schema):
    return [_json(value) for value in schema.get("enum", [schema["const"]] if "const" in schema else [])]


def _json(value):
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
