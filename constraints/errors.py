class ConstraintError(Exception):
    """A constraint cannot be enforced, from the start or any further."""

    def __init__(self, message: str, tool: str | None = None) -> None:
        super().__init__(message)
        self.tool = tool
        """The name of the tool that is at fault."""


class RetriesExhaustedError(ConstraintError):
    """The model kept writing what the validator refuses."""
