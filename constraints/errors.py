class ConstraintError(Exception):
    """A constraint cannot be enforced, from the start or any further."""

    def __init__(self, message: str, tool: int | None = None) -> None:
        super().__init__(message)
        self.tool = tool
        """The index of the tool whose parameters are at fault."""


class RetriesExhaustedError(ConstraintError):
    """The model kept writing what the validator refuses."""
