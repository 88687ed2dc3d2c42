class TokenizerError(Exception):
    """A model's tokenizer cannot be used. The message goes on from "Cannot load NAME: "."""


class MissingVocabularyError(TokenizerError):
    pass


class MalformedVocabularyError(TokenizerError):
    pass


class UnsupportedTokenizerError(TokenizerError):
    pass


class MissingConfigError(TokenizerError):
    """Nothing states something that we would otherwise have to guess."""


class MalformedConfigError(TokenizerError):
    pass


class MismatchedConfigError(TokenizerError):
    """The config describes another vocabulary."""


class VocabularyTooLargeError(TokenizerError):
    """The tokenizer has ids for which the model has no weights."""
