"""The bodies of requests about budgets."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, AwareDatetime, Field, model_validator

from fairgpu.api.bodies import Body, List, Name, Seconds, Sentence
from fairgpu.config.budgets import MAX_GPUS
from fairgpu.core.budgets import MAX_LIMIT, MAX_SHARE
from fairgpu.errors import BadInput
from fairgpu.units import SECOND


def _explained(reason: str) -> str:
    if not reason.strip():
        raise BadInput("the reason is empty: say why, for the record")
    return reason


Share = Annotated[float, Field(ge=0, le=MAX_SHARE)]
Length = Annotated[Seconds, Field(ge=0.001)]
Reason = Annotated[Sentence, AfterValidator(_explained), Field(json_schema_extra={"minLength": 1})]
People = Annotated[List[Name], Field(max_length=10_000)]


class ChangeBody(Body):
    reason: Sentence = ""
    dry_run: bool = False
    version: Annotated[int, Field(ge=0, description="If the tree is at another version, the reply is 409")] | None = (
        None
    )


class ExplainedBody(ChangeBody):
    """Only a dry run may go without a reason."""

    @model_validator(mode="after")
    def _has_reason(self) -> Self:
        if not self.dry_run:
            _explained(self.reason)
        return self


class LimitsBody(Body):
    """A limit that is left out stays as it is, and null lifts it."""

    min_gpus: int | None = Field(None, ge=0, le=MAX_GPUS)
    max_gpus: int | None = Field(None, ge=0, le=MAX_GPUS)
    preempt_after: Seconds | None = None
    max_gpu_hours: float | None = Field(None, ge=0, le=MAX_LIMIT)

    def to_edits(self) -> dict[str, float | None]:
        patience = round((self.preempt_after or 0) * SECOND)
        values = self.model_dump() | {"min_gpus": self.min_gpus or 0, "preempt_after": patience}
        return {key: values[key] for key in self.model_fields_set}


class BudgetBody(ExplainedBody):
    share: Share | None = None
    pool: Name | None = Field(None, description="Set the share for this pool alone")
    purpose: Sentence | None = None
    members: People | None = None
    managers: People | None = None
    limits: LimitsBody | None = None

    def to_fields(self) -> dict[str, Any]:
        given = self.model_dump(exclude_none=True, include={"share", "purpose", "members", "managers"})
        fields = {key: tuple(dict.fromkeys(v)) if isinstance(v, list) else v for key, v in given.items()}
        return fields | (self.limits.to_edits() if self.limits else {})


class TreeBody(ChangeBody):
    text: str = Field(description="A configuration file, in YAML")
    filename: Sentence = "the file"


class MoveBody(ExplainedBody):
    to: Sentence = Field(description="The whole new path")


class GrantBody(ExplainedBody):
    path: Sentence
    share: Share
    duration: Length | None = None
    start: AwareDatetime | None = Field(None, strict=False, description="With a time zone. Default: now")
    end: AwareDatetime | None = Field(None, strict=False, description="In place of `duration`")


class RequestBody(Body):
    path: Sentence
    share: Share
    duration: Length | None = Field(None, description="Default: it asks for a standing share")
    reason: Reason


class DeclineBody(Body):
    reason: Reason
