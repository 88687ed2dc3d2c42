class RefusedError(Exception):
    """A request got no reply. The message is for the user, and `code` is as in the API."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code
