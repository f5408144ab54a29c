"""Reading delimited text tables in many dialects, and rejecting malformed ones."""

import re
from pathlib import Path

import numpy as np
import pytest
from synthetic import read_test_dataset

from bench.data.readers.tables.delimited import read_text
from bench.support.errors import InputError

VALUES = np.random.default_rng(0).normal(size=(3, 4, 2)).round(4)
ROWS = "".join(f"{x / 2},{y / 4},{VALUES[y, x, 0]},{VALUES[y, x, 1]}\n" for y in range(3) for x in range(4))
CSV_TEXT = "x,y,u,v\n" + ROWS


def read_as_series(text, encoding="utf-8", **options):
    """Write `text` as two snapshot files in `encoding`, and read them with `options`."""
    for index in range(2):
        Path(f"f{index}.csv").write_bytes(text.encode(encoding))
    return read_test_dataset("f*.csv", **options)


VARIANTS = {
    "spaces after the names": "x ,y ,u ,v \n" + ROWS,
    "commas in the header alone": "x, y, u, v\n" + ROWS.replace(",", " "),
    "semicolons": CSV_TEXT.replace(",", ";"),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "aligned spaces": "  " + CSV_TEXT.replace(",", "   ").replace("\n", "\n  "),
    "comma and space": CSV_TEXT.replace(",", ", "),
    "decimal commas": CSV_TEXT.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CSV_TEXT.replace(",", " ").replace(".", ","),
    "quoted decimal commas": re.sub(r"[^,\n]+", lambda cell: f'"{cell[0].replace(".", ",")}"', CSV_TEXT),
    "byte-order mark": "\ufeff" + CSV_TEXT,
    "CRLF": CSV_TEXT.replace("\n", "\r\n"),
    "CR": CSV_TEXT.replace("\n", "\r"),
    "typographic minus": CSV_TEXT.replace("-", "\N{MINUS SIGN}"),
    "title that starts with a number": "12 vectors behind plate\n" + CSV_TEXT.replace(",", " "),
    "upper case": CSV_TEXT.upper(),
    "blank lines": "\n" + CSV_TEXT.replace("\n", "\n\n"),
    "empty rows": CSV_TEXT + ",,,\n,,,\n",
    "title": "Run 12, 3 March 2026\n" + CSV_TEXT,
    "padded title": "Wake,,,\n,,,\n" + CSV_TEXT,
    "commented header": "# " + CSV_TEXT,
    "quoted, commented header": '"# x","y","u","v"\n' + ROWS,
    "empty flag column": "x,y,u,v,mask\n" + ROWS.replace("\n", ",\n"),
    "units": "x [mm],y [mm],u (m/s),v (m/s)\n" + ROWS,
    "row of units": "x,y,u,v\nmm,mm,m/s,m/s\n" + ROWS,
    "trailing separator": CSV_TEXT.replace("\n", ",\n"),
    "index column": "".join(
        f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(CSV_TEXT.split())
    ),
    "no header": ROWS,
    "no header, with a title": "Wake behind a plate\n" + ROWS,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_table_dialect_does_not_change_values(name):
    dataset = read_as_series(VARIANTS[name], variables="2,3" if "no header" in name else "u,v")
    np.testing.assert_allclose(dataset.values[0], VALUES, rtol=1e-14)
    assert dataset.layout.coordinates[1].tolist() == [0, 0.5, 1, 1.5]
    assert read_as_series(VARIANTS[name]).values.shape == (2, 3, 4, 2)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_table_encoding_is_detected(encoding):
    np.testing.assert_allclose(read_as_series("x [µm],y [µm],u,v\n" + ROWS, encoding).values[0], VALUES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    "text", ["x [µm],T [°C],Höhe\n" + ROWS, ROWS * 1000 + "# 20 °C\n"], ids=["header", "late"]
)
def test_text_is_decoded_as_typed(text, encoding):
    Path("f.csv").write_bytes(text.encode(encoding))
    assert read_text(Path("f.csv")) == text


def test_binary_file_is_refused_as_binary():
    VALUES.tofile("f.dat")
    with pytest.raises(InputError, match="raw binary data"):
        read_test_dataset("f.dat")


@pytest.mark.parametrize("header", ["x y u v\n", 'VARIABLES="x","y","u","v"\nZONE I=2, J=2, F=POINT\n'])
def test_fortran_exponents_are_read(header):
    rows = "0 0 0.8000-103 -0.1000-100\n1 0 0.5D-01 1.d2\n0 1 2D0 0.25D+01\n1 1 1E-3 0.3000-200\n"
    expected = [0.8e-103, -0.1e-100, 0.05, 100, 2, 2.5, 0.001, 0.3e-200]
    np.testing.assert_allclose(read_as_series(header + rows).values[0].ravel(), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV_TEXT.replace("0.5,0.25,", "0.5,0.25,oops"), "line 7.*oops"),
        (CSV_TEXT.replace("0.0,0.0,", "0.0,0.0,oops"), "line 2.*oops"),
        (CSV_TEXT.replace("0.5,0.25,", "#DIV/0!,0.25,"), "line 7.*DIV"),
        ("x,y,u,v\n0,9,oops,oops\n" + ROWS, "line 2.*oops"),
        ("x y u v\n**** 9 **** ****\n" + ROWS.replace(",", " "), r"line 2.*\*"),
        ("x y u v\n0 oops oops oops\n" + ROWS.replace(",", " "), "line 2.*oops"),
        (CSV_TEXT[:-9], "line 13 has 3 values"),
        (CSV_TEXT.replace(".", ","), "decimal mark"),
        (CSV_TEXT.replace(",", ";").replace(".", ",", 20), "one decimal mark"),
        (CSV_TEXT.replace("v", "u"), "same name"),
        (CSV_TEXT + CSV_TEXT, "line 14"),
        ("x,y,u,v\n", "no line is a row"),
        ("", "no line is a row"),
        ("0,1,2,3\n" + ROWS, "header or data"),
        ('VARIABLES="x","y","u","v"\nZONE I=4, J=4\n' + ROWS, "4×4 points.*12 rows"),
        ('VARIABLES="x","y","u","v"\nZONE I=4, J=4, DATAPACKING=BLOCK\n' + ROWS, "48 numbers"),
        ("0.3,0.1\n0.9,0.7\n0.2,0.5\n", "--variables"),
    ],
)
def test_ambiguous_or_malformed_table_raises_with_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_as_series(text)


@pytest.mark.parametrize(
    ("name", "valid_code", "invalid_code"),
    [("CHC", 1, -1), ("mask", 0, 1), ("flags", 0, 2), ("isValid", 1, 0), ("flag", 1, 0)],
)
def test_validity_flag_masks_vectors(name, valid_code, invalid_code):
    flag_column = [name] + [valid_code] * 12
    flag_column[6] = invalid_code
    text = "\n".join(f"{line},{cell}" for line, cell in zip(CSV_TEXT.split(), flag_column, strict=True))
    if name == "flag":
        with pytest.raises(InputError, match="--valid-flag"):
            read_as_series(text)
    dataset = read_as_series(text, valid_flag=1 if name == "flag" else None)
    assert np.argwhere(~dataset.layout.valid).tolist() == [[1, 1, 0], [1, 1, 1]]


def test_lattice_with_missing_point_becomes_masked_grid():
    lines = CSV_TEXT.split()
    dataset = read_as_series("\n".join(lines[:6] + lines[7:]))
    assert np.argwhere(np.isnan(dataset.values[0, ..., 0])).tolist() == [[1, 1]]


def test_table_series_accepts_reordered_columns_and_rejects_moved_points():
    read_as_series(CSV_TEXT)
    Path("f1.csv").write_text(CSV_TEXT.replace("u,v", "v,u"))
    np.testing.assert_allclose(read_test_dataset("f*.csv").values[1], VALUES[..., ::-1])
    Path("f1.csv").write_text(CSV_TEXT.replace("1.5,", "1.6,"))
    with pytest.raises(InputError, match=r"f1\.csv has other points"):
        read_test_dataset("f*.csv")


def test_threaded_table_reading_keeps_order_and_names_malformed_file(monkeypatch):
    monkeypatch.setattr("bench.data.assembly.files.LARGE_TABLE_BYTES", 0)
    for time in range(12):
        Path(f"{time}.csv").write_text("x,y,u\n" + "".join(f"{n % 3},{n // 3},{time}\n" for n in range(6)))
    assert read_test_dataset("*.csv").values[:, 0, 0, 0].tolist() == list(range(12))
    Path("7.csv").write_text("x,y,u\n0,0,1\n1,0,oops\n")
    with pytest.raises(InputError, match=r"7\.csv"):
        read_test_dataset("*.csv")
