"""The checks of `tokenmill check`. Only broken machinery is a fault, never a weak answer."""
