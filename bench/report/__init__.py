"""Tables, figures and the HTML page, rendered from stored results alone."""
