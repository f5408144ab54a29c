"""Files of `torch.save`, and truncated NumPy and torch files."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from synthetic import create_waves, read_test_dataset

from bench.support.errors import InputError

FLOW = create_waves(12, 5, 6)
TENSOR = torch.tensor(FLOW)
WRITERS = {
    "flow.npy": lambda path: np.save(path, FLOW),
    "flow.npz": lambda path: np.savez(path, flow=FLOW),
    "compressed.npz": lambda path: np.savez_compressed(path, flow=FLOW),
    "flow.pt": lambda path: torch.save(TENSOR, path),
    "list.pt": lambda path: torch.save([snapshot.clone() for snapshot in TENSOR], path),
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_tensor_keeps_its_values_and_precision(dtype):
    tensor = TENSOR.to(dtype).permute(0, 3, 1, 2).requires_grad_()
    torch.save(tensor, "flow.pt")
    values = read_test_dataset("flow.pt", axes="tcyx").values
    assert np.array_equal(values, TENSOR.to(dtype).double().numpy())
    assert values.dtype == (np.float64 if dtype == torch.float64 else np.float32)


def test_tensor_dictionary_gives_names_coordinates_and_time_step():
    fields = {"v": TENSOR[..., 1], "u": TENSOR[..., 0]}
    grid = {"x": torch.arange(6).bfloat16() / 2, "y": list(range(5))}
    torch.save({"flow": fields, "dt": 0.25, "solver": "spectral", "seed": None} | grid, "flow.pt")
    dataset = read_test_dataset("flow.pt")
    assert np.array_equal(dataset.values, FLOW) and dataset.layout.variables == ("flow.u", "flow.v")
    assert dataset.layout.dt == 0.25 and dataset.layout.coordinates[1][-1] == 2.5


def test_torch_file_with_other_objects_is_rejected():
    torch.save({"u": FLOW}, "flow.pt")
    with pytest.raises(InputError, match="save only tensors"):
        read_test_dataset("flow.pt")


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_array_file_gives_the_flow_or_an_input_error(name):
    WRITERS[name](name)
    assert np.array_equal(read_test_dataset(name).values, FLOW)
    content = Path(name).read_bytes()
    for length in [0, len(content) - 1, *np.random.default_rng(0).integers(len(content), size=12)]:
        path = Path(f"{length}_{name}")
        path.write_bytes(content[:length])
        with suppress(InputError):
            assert np.array_equal(read_test_dataset(path).values, FLOW)
