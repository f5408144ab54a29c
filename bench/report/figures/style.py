"""Sizes, fonts and per-forecaster line styles of all figures, and their rendering as PNG and PDF."""

import io
from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from bench.report.figures.cache import RenderedFigure

Style = dict[str, Any]
"""Keyword arguments for a Matplotlib plotting call."""
COLUMN_WIDTH_INCHES = 3.3
"""The width of one column of a two-column journal page."""
PAGE_WIDTH_INCHES = 6.9
"""The width of both columns of a two-column journal page."""
DPI = 300
RC_PARAMS: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1,
    "legend.labelspacing": 0.3,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.use_mathtext": True,
    "axes.titlesize": 8,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
}
# Paul Tol's muted scheme, with black and grey. The markers distinguish lines in greyscale print.
BUILTIN_STYLES = {
    "hybrid": ("#882255", "*"),
    "cnn": ("#CC6677", "o"),
    "cnn-paper": ("#AA4499", "h"),
    "pod": ("#332288", "s"),
    "dmd": ("#44AA99", "D"),
    "pod-lstm": ("#88CCEE", "v"),
    "fno": ("#117733", "^"),
    "unet": ("#EE7733", "p"),
    "ar": ("#0077BB", "<"),
    "opinf": ("#663333", ">"),
    "analog": ("#999933", "P"),
    "linear": ("#DDCC77", "X"),
    "mean": ("#BBBBBB", "d"),
    "persistence": ("#000000", "x"),
}
FALLBACK_COLOURS = ("#E69F00", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#555555")
"""Colours for the labels that are not in BUILTIN_STYLES, which also get a dashed line and an open marker."""


def escape_label(text: str) -> str:
    """Escape `text` for Matplotlib, which parses $…$ as mathtext and omits labels that start with _ from legends."""
    escaped = text.replace("$", r"\$")
    return f" {escaped}" if text.startswith("_") else escaped


def assign_styles(forecaster_by_label: Mapping[str, str]) -> dict[str, Style]:
    """Return a distinct line style for each label in `forecaster_by_label`.

    A built-in forecaster that is labelled with its name has the same style in every report.
    """
    styles: dict[str, Style] = {}
    for label, forecaster in forecaster_by_label.items():
        if label == forecaster and forecaster in BUILTIN_STYLES:
            colour, marker = BUILTIN_STYLES[forecaster]
            styles[label] = {"color": colour, "marker": marker}
    for index, label in enumerate(sorted(forecaster_by_label.keys() - styles.keys())):
        styles[label] = {
            "color": FALLBACK_COLOURS[index % len(FALLBACK_COLOURS)],
            "marker": "osD^v"[index % 5],
            "markerfacecolor": "white",
            "linestyle": ("--", "-.")[index // len(FALLBACK_COLOURS) % 2],
        }
    return {label: styles[label] | {"label": escape_label(label)} for label in forecaster_by_label}


def render_figure(name: str, caption: str, figure: Figure) -> RenderedFigure:
    """Render `figure` as a PDF and as a 256-colour PNG, which is a third of the size of a true-colour one."""
    tiff, png, pdf = io.BytesIO(), io.BytesIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.set_layout_engine("none")  # reuses the layout that was computed for the PDF
    figure.savefig(tiff, format="tiff", dpi=DPI)
    image = Image.open(tiff).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    # Quantisation leaves the background slightly grey, so near-white levels are set to white.
    image.putpalette([255 if level > 250 else level for level in image.getpalette() or []])
    image.save(png, "png", dpi=(DPI, DPI))
    return RenderedFigure(name, caption, png.getvalue(), pdf.getvalue())
