"""Rendered figures, cached per task because rendering them takes longer than the rest of a report."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xxhash

from bench.store.code_version import compute_source_digest
from bench.store.task_results import TaskResults
from bench.support.cache import CachedValue, memoize
from bench.support.digests import compute_digest


@dataclass(frozen=True)
class RenderedFigure:
    """A figure's name and caption, and the contents of its PNG and PDF files."""

    name: str
    caption: str
    png: bytes
    pdf: bytes


def memoize_figures(
    task: TaskResults, render_figures: Callable[[], list[RenderedFigure]]
) -> list[RenderedFigure]:
    """Return the cached figures of `task`. On a cache miss call `render_figures`, which must depend only on `task`."""

    def build_cache_entry() -> CachedValue:
        captions = []
        arrays = {}
        for figure in render_figures():
            captions.append([figure.name, figure.caption])
            arrays[f"{figure.name}.png"] = np.frombuffer(figure.png, np.uint8)
            arrays[f"{figure.name}.pdf"] = np.frombuffer(figure.pdf, np.uint8)
        return {"captions": captions}, arrays

    header, arrays = memoize(_compute_cache_key(task), build_cache_entry)
    return [
        RenderedFigure(name, caption, arrays[f"{name}.png"].tobytes(), arrays[f"{name}.pdf"].tobytes())
        for name, caption in header["captions"]
    ]


def _compute_cache_key(task: TaskResults) -> str:
    """Return a digest of the results in `task`, the plotting code and the installed libraries."""
    array_digests = {
        name: xxhash.xxh3_64_hexdigest(array.tobytes()) for name, array in task.all_arrays.items()
    }
    results = (
        task.slug,
        task.info,
        task.run_rows.drop(columns="cached").to_csv(),
        task.run_configs,
        task.reference_method,
    )
    return compute_digest(
        results,
        array_digests,
        compute_source_digest("bench.report.figures.task"),
    )
