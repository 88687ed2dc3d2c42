"""Each file format, converted to the one encoder: a `tokenizers.Tokenizer`."""
