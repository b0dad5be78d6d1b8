"""The two kinds of typed value: settings that a user gives, and records that raysearch makes."""

from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator

Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Section(BaseModel):
    """Settings that a user gives. They cannot be changed, and an unknown key is refused."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        serialize_by_alias=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, bool):
            return value
        field_type = cls.model_fields[info.field_name or ""].annotation
        if field_type not in (bool, bool | None):
            raise ValueError(f"found {str(value).lower()}, but this is not a switch")
        return value


class Record(BaseModel):
    """A value that raysearch makes, stores and reads back. It cannot be changed."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, populate_by_name=True)

    def as_json(self) -> dict[str, Any]:
        """Return the record as it is stored, and as `raysearch.workflows` returns it."""
        return self.model_dump(serialize_as_any=True)
