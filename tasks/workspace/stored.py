"""The base of all that a workspace stores as JSON."""

from typing import Self

from pydantic import BaseModel, ConfigDict

WHOLE_FILE = ""  # stands for the site when a file that names its own sites cannot be read


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: object) -> Self:
        """A copy with some fields changed. Unlike `model_copy`, it validates them."""
        return type(self)(**vars(self) | changes)
