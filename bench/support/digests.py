"""Short hexadecimal digests of values and files."""

import hashlib
import json
from pathlib import Path

import xxhash


def compute_digest(*values: object) -> str:
    """Return a 16-digit digest of `values` as JSON. A value that JSON cannot represent is hashed as its `str`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    """Return the digest of the file at `path`, which is read in blocks."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]


def compute_text_digest(content: bytes) -> str:
    """Return the digest of `content` with CRLF read as LF, as a checkout or an editor may change line endings."""
    return xxhash.xxh3_64_hexdigest(content.replace(b"\r\n", b"\n"))
