"""Identifying a file's format, as its usual suffix, from its name and its first bytes."""

import codecs
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

HEAD_BYTES = 512
TEXT_SUFFIX, RAW_SUFFIX = ".txt", ".bin"
NEK5000_FIELD_SUFFIX = ".f00001"
TABLE_SUFFIXES = ".csv .tsv .txt .dat .vec .v3d .tec .tab .xy .raw .out"
HDF5_SUFFIXES = ".h5 .hdf5 .hdf"
EXODUS_SIGNATURE = rb"CDF[\x01\x02\x05](?=.*time_step)(?=.*num_nodes)(?=.*len_(?:name|string))"
SUFFIX_BY_NAME_PATTERN = {
    r"\.cas\.h5": ".cas.h5",
    r"\.(?:e|exo|ex2|exii|n)(?:-s\d+)?\.\d+\.\d+": ".e.N.M",
    r"\.f\d{5}": NEK5000_FIELD_SUFFIX,
    r"\.e-s\.?\d+": ".e",
}
SUFFIX_BY_BINARY_SIGNATURE = {
    rb"\x93NUMPY": ".npy",
    rb"PK\x03\x04.{26}[^\0]*?\.npy": ".npz",  # the name of a zip file's first member starts at byte 30
    rb"PK\x03\x04.{26}[^\0]*?data\.pkl": ".pt",
    rb"PK\x03\x04.{26}(?:\[Content_Types\]|_rels/|docProps/|xl/)": ".xlsx",
    rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!|.{257}ustar": ".zip",
    rb"MATLAB \d": ".mat",
    rb"\x89HDF": ".h5",
    rb"\x0e\x03\x13\x01": ".hdf4",
    EXODUS_SIGNATURE: ".e",
    rb"CDF[\x01\x02\x05]": ".nc",
    rb"PAR1": ".parquet",
    rb".{0,80}GRIB...[\x01\x02]": ".grib",  # a bulletin header may come first
    rb"#!TDV|#!SZPLT": ".plt",
    rb"\x80[\x02-\x05][\x95c}\](]": ".pkl",
    rb"\xec\x2b\x08\x00": ".dat",  # SU2's binary restart file, which the table reader reads
}
SUFFIX_BY_TEXT_SIGNATURE = {
    rb"#std [48] ": NEK5000_FIELD_SUFFIX,
    rb"# vtk DataFile": ".vtk",
    rb'\s*\(\d+ (?:"|\()[^\n]*\s*\(\d+ ["(\d]': ".cas",  # numbered sections, as in Fluent's data files too
}
SUFFIX_BY_HDF5_MEMBER = {"VTKHDF": ".vtkhdf", "CGNSLibraryVersion": ".cgns", "time_whole": ".e"}
BINARY_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]|\0{4}")
"""Bytes that are not found in text, even in UTF-16 without a byte order mark."""


def detect_suffix(path: Path, trusted_suffixes: Container[str]) -> str:
    """Return the suffix of the format at `path`: its own if that is in `trusted_suffixes`, or else by its contents.

    Suffixes that several formats share, such as .dat and .h5, are never trusted. A directory of no other format is an
    OpenFOAM case; an unidentified file has TEXT_SUFFIX or RAW_SUFFIX.
    """
    suffix = path.suffix.lower()
    for pattern, format_suffix in SUFFIX_BY_NAME_PATTERN.items():
        if re.search(f"{pattern}$", path.name, re.IGNORECASE):
            return format_suffix
    if suffix == ".nc" and re.match(EXODUS_SIGNATURE, _read_head(path), re.DOTALL):
        return ".e"
    if suffix in trusted_suffixes and suffix not in f"{TABLE_SUFFIXES} {HDF5_SUFFIXES}".split():
        return suffix
    if path.is_dir():
        return ".zarr" if is_zarr_store(path) else ".foam"
    head = _read_head(path)
    is_binary = BINARY_BYTES.search(head) and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    signatures = SUFFIX_BY_TEXT_SIGNATURE | (SUFFIX_BY_BINARY_SIGNATURE if is_binary else {})
    matches = [value for pattern, value in signatures.items() if re.match(pattern, head, re.DOTALL)]
    if matches[:1] == [".h5"]:
        return _detect_hdf5_suffix(path)
    if suffix in HDF5_SUFFIXES.split() and matches[:1] != [".hdf4"]:
        return suffix  # an HDF5 file may start with a user block of any contents
    return matches[0] if matches else RAW_SUFFIX if is_binary else TEXT_SUFFIX


def is_zarr_store(directory: Path) -> bool:
    """Return whether `directory` has the suffix or the metadata of a Zarr store."""
    has_metadata = any((directory / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
    return has_metadata or directory.suffix.lower() == ".zarr"


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _detect_hdf5_suffix(path: Path) -> str:
    """Return the suffix of the format that the HDF5 file at `path` contains, or .h5 if it is plain or unreadable."""
    import h5py

    with suppress(OSError), h5py.File(path) as file:
        if path.name.lower().endswith(".dat.h5") and "results" in file:
            return ".dat.h5"
        for name, suffix in SUFFIX_BY_HDF5_MEMBER.items():
            if name in file:
                return suffix
        if "_NCProperties" in file.attrs and path.suffix.lower() not in HDF5_SUFFIXES.split():
            return ".nc"
    return ".h5"
