"""The text and the scanned pages of PDFs and text files."""
