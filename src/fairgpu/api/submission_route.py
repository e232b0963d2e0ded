"""The busiest route, without FastAPI's search of its parameters, which costs a third of the request's handling."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect
from typing_extensions import TypedDict

from fairgpu.api.bodies import JobBody, Name
from fairgpu.api.identity import submitter

KEY = "idempotency-key"


class _Parts(TypedDict):
    """FastAPI gives these names to the places of a request's faults."""

    header: dict[str, Name | None]
    body: JobBody


_PARTS = TypeAdapter(_Parts)


class SubmissionRoute(APIRoute):
    """Calls its endpoint with the request, the submitter, the body and the key, checked as FastAPI checks them."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        as_usual = super().get_route_handler()

        async def handle(request: Request) -> Response:
            fields = None
            if request.headers.get("content-type") == "application/json":
                with suppress(ValueError, RecursionError, ClientDisconnect):
                    fields = await request.json()
            if not isinstance(fields, dict):
                return await as_usual(request)
            caller = await submitter(request)
            try:
                parts = _PARTS.validate_python({"header": {KEY: request.headers.get(KEY)}, "body": fields})
            except ValidationError as error:
                raise RequestValidationError(error.errors(include_url=False)) from None
            response: Response = await self.endpoint(request, caller, parts["body"], parts["header"][KEY])
            return response

        return handle
