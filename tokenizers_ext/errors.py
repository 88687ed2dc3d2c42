class TokenizerError(Exception):
    """A model's tokenizer is missing, broken or of a kind that we cannot read."""


class ChatTemplateError(Exception):
    """A conversation cannot be turned into a prompt."""
