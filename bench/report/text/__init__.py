"""The report's sentences, and the templates and escaping of its output formats."""
