"""Reading a real field that is stored as complex, as an inverse Fourier transform leaves it."""

import math
from dataclasses import replace

import numpy as np

from bench.data.readers.contents import Field, LazyArray
from bench.support.errors import InputError
from forecasters.core.chunks import iterate_chunks

MAX_IMAGINARY_RATIO = 1e-6
"""The largest imaginary part that counts as round-off, relative to the largest real part."""


def extract_real_part(field: Field) -> Field:
    """Return the real part of `field`. Raise InputError if it has an imaginary part that is more than round-off."""
    array = field.array
    if array.dtype.kind != "c":
        return field
    max_real = max_imaginary = 0.0
    for rows in iterate_chunks(array.shape[0], 2 * math.prod(array.shape[1:])):
        block = np.asarray(array[(rows, *[slice(None)] * (len(array.shape) - 1))])
        max_real = np.fmax.reduce(abs(block.real), None, initial=max_real)
        max_imaginary = np.fmax.reduce(abs(block.imag), None, initial=max_imaginary)
    if max_imaginary > MAX_IMAGINARY_RATIO * max_real:
        raise InputError(
            f"{field.name} is complex, with imaginary parts up to {max_imaginary:.3g} and real parts up to"
            f" {max_real:.3g}; save the real and imaginary parts as two arrays"
        )
    real_part = LazyArray(
        array.shape, np.finfo(array.dtype).dtype, lambda index: np.asarray(array[index]).real
    )
    return replace(field, array=real_part)
