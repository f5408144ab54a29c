"""Rewriting an XDMF document into the form that VTK reads correctly, and checking the data files that it names."""

import math
import re
import uuid
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import h5py

from bench.data.readers.failures import DAMAGE_ADVICE
from bench.support.errors import InputError

INCLUDE_TAG = "{http://www.w3.org/2001/XInclude}include"


def normalise_document(path: Path, data_directory: Path, include_directory: Path) -> str:
    """Return the text of the XDMF file at `path`, corrected for VTK. Its data files are relative to `data_directory`.

    Corrected copies of the files that it includes are written to `include_directory`.
    """
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path.name} is not valid XML ({error}); {DAMAGE_ADVICE}") from error
    for element in root.iter():
        if element.tag.endswith("/XInclude}include"):
            element.tag = INCLUDE_TAG  # DOLFINx writes the namespace with https, on which VTK crashes
            if element.get("href") and element.get("parse") != "text":
                text = normalise_document(
                    path.parent / element.attrib["href"], data_directory, include_directory
                )
                copy_path = include_directory / f"{uuid.uuid4()}.xmf"
                copy_path.write_text(text, "utf-8")
                element.set("href", str(copy_path))
    open_hdf5 = lru_cache(4)(h5py.File)
    for item in reversed(list(root.iter("DataItem"))):  # an item's operands come before it
        data_format = item.get("Format", "XML").upper()
        if len(item):
            _normalise_compound_item(item)
        elif "Reference" in item.attrib:
            continue
        elif data_format in ("HDF", "HDF5", "H5"):
            _copy_stored_precision(item, data_directory, open_hdf5)
        elif data_format == "BINARY":
            _require_complete_binary(item, data_directory)
        elif _is_float(item):
            item.attrib.setdefault(
                "Precision", "8"
            )  # the default of 4 would round the digits that the text has
    return ElementTree.tostring(root, "unicode")


def _is_float(item: ElementTree.Element) -> bool:
    return item.get("NumberType", item.get("DataType", "Float")).lower() == "float"


def _count_values(item: ElementTree.Element) -> int:
    return math.prod(map(int, item.get("Dimensions", "").split()))


def _normalise_compound_item(item: ElementTree.Element) -> None:
    """Give `item`, a function or a selection, the precision of its data and, for a JOIN, its component axis."""
    operand = item[-1]
    if _is_float(item) and _is_float(operand) and operand.get("Precision") == "8":
        item.set("Precision", "8")
    arguments = re.fullmatch(r"\s*JOIN\s*\((.*)\)\s*", item.get("Function", ""), re.IGNORECASE)
    if arguments and "Dimensions" in item.attrib and _count_values(item) == _count_values(operand):
        item.set("Dimensions", f"{item.get('Dimensions')} {arguments[1].count(',') + 1}")


def _copy_stored_precision(
    item: ElementTree.Element, data_directory: Path, open_hdf5: Callable[[Path], h5py.File]
) -> None:
    """Declare in `item` the precision of the HDF5 dataset that it names. Raise InputError if that is absent."""
    file_name, _, dataset_name = (item.text or "").strip().rpartition(":")
    try:
        dtype = open_hdf5(data_directory / file_name.removeprefix("FILE:"))[dataset_name].dtype
    except (OSError, KeyError) as error:
        raise InputError(f"{file_name}:{dataset_name} cannot be read ({error}); {DAMAGE_ADVICE}") from error
    if dtype.kind == "f" and dtype.itemsize == 8 and _is_float(item):
        item.set("Precision", "8")


def _require_complete_binary(item: ElementTree.Element, data_directory: Path) -> None:
    """Raise InputError if the raw file that `item` names is shorter than `item` implies."""
    path = data_directory / (item.text or "").strip()
    if item.get("Compression", "Raw").lower() != "raw":
        return
    is_byte = item.get("NumberType", item.get("DataType", "")).lower().endswith("char")
    item_bytes = 1 if is_byte else int(item.get("Precision", 4))
    expected_bytes = int(item.get("Seek", 0)) + _count_values(item) * item_bytes
    if (actual_bytes := path.stat().st_size) < expected_bytes:
        raise InputError(f"{path.name} has {actual_bytes} bytes, not {expected_bytes}; {DAMAGE_ADVICE}")
