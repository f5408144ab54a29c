"""Downloading a data set's published file into the cache."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bench.data.config import DatasetConfig, Download
from bench.data.readers.formats import READER_BY_SUFFIX
from bench.support import cache
from bench.support.console import print_status
from bench.support.errors import InputError

TIMEOUT_SECONDS = 20
RETRY_COUNT = 2
MAX_FILE_NAME_LENGTH = 120


def fetch_file(config: DatasetConfig, download: Download) -> Path:
    """Return the cached path of `download`, the file of `config`, after downloading it if it is absent.

    A user without a network may put the file there. Raise InputError if the download fails or the checksum, which
    every call verifies, differs.
    """
    import pooch

    key = download.sha256[:12]
    path = cache.get_entry_directory("downloads", key) / _derive_file_name(download.url)
    if path.is_file():  # this needs no lock, and so no write access, because pooch renames a complete file
        if pooch.file_hash(str(path)) != download.sha256:
            raise InputError(f"{path} is not the file of {config.name}: its checksum differs. Move it away")
        return path
    with cache.open_entry("downloads", key) as directory:
        if not (directory / path.name).is_file():
            print_status(" ".join([f"Downloading {config.name} from {download.url}.", *config.attribution]))
        pooch.get_logger().setLevel("WARNING")
        fetcher = pooch.Pooch(
            directory,
            "",
            {path.name: download.sha256},
            {path.name: download.url},
            retry_if_failed=RETRY_COUNT,
        )
        try:
            return Path(fetcher.fetch(path.name, downloader=pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)))
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot download {config.name} ({_describe_failure(error)}). Fetch {download.url} in another way,"
                f" and put it at {path}"
            ) from error


def _derive_file_name(url: str) -> str:
    """Return a portable file name for `url`: its last part with a format's suffix, or else the end of its path.

    The name may precede the end, as in /files/flow.nc/content, or be in the query, as in /get?file=flow.nc.
    """
    url_parts = urlsplit(url)
    path_names, query_names = (
        [
            re.sub(r"[^\w.-]", "_", name)[-MAX_FILE_NAME_LENGTH:].strip(".")
            for name in re.split("[/=&;]", unquote(text))
        ]
        for text in (url_parts.path, url_parts.query)
    )
    for name in [*reversed(path_names), *query_names]:
        if Path(name).suffix.lower() in READER_BY_SUFFIX:
            return name
    return "data" if path_names[-1] in ("", cache.LOCK_NAME) else path_names[-1]


def _describe_failure(error: Exception) -> str:
    """Return the cause of `error`, from a download: its HTTP status, a wrong checksum, or else its type."""
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code} {response.reason}"
    return "its checksum differs" if type(error) is ValueError else type(error).__name__
