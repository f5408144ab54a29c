"""One reader per file format. A reader lists a file's arrays as `FileContents`; `assembly` selects among them."""
