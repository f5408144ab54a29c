"""Tables of stored results, and their Markdown, CSV and LaTeX forms."""
