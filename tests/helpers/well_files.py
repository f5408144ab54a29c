"""A small data set in the layout of The Well, with every kind of field and scalar that its format allows."""

from pathlib import Path

import h5py
import numpy as np

FILES_PER_SPLIT = {"train": 2, "valid": 1, "test": 2}


def write_well_dataset(root, trajectory_count=2, snapshot_count=36, space=(8, 6)):
    """Write the splits under `root`, and return each one's variables as (trajectories, t, x, y, 8)."""
    generator = np.random.default_rng(0)
    variables = {}
    for split, file_count in FILES_PER_SPLIT.items():
        directory = Path(root, "data", split)
        directory.mkdir(parents=True)
        shape = (trajectory_count, snapshot_count, *space)
        files = [
            write_well_file(directory / f"case_{index}.hdf5", shape, generator) for index in range(file_count)
        ]
        variables[split] = np.concatenate(files)
    return variables


def write_well_file(path, shape, generator):
    """Write waves of `shape`, (trajectories, t, x, y), whose local frequency is the static field `speed`."""
    trajectory_count, snapshot_count, *space = shape
    _, t, x, y = np.ogrid[tuple(map(slice, shape))]
    speed = generator.uniform(0.1, 0.5, (trajectory_count, *space))
    gain = generator.uniform(1, 2, trajectory_count)
    phase = 2 * np.pi * x / space[0] + 0.3 * y + speed[:, None] * t
    waves = gain[:, None, None, None, None] * np.sin(phase[..., None] + np.arange(7))
    density = 3 + waves[..., 0]
    density[:, :, 0, 0] = np.nan  # a wall
    profile = np.cos(0.2 * t[0] + x[0])  # stored once for all trajectories, with one point along y
    with h5py.File(path, "w") as file:
        file.attrs.update(
            dataset_name="waves", grid_type="cartesian", n_spatial_dims=2, n_trajectories=trajectory_count
        )

        def write_group(name, datasets):
            group = file.create_group(name)
            group.attrs["field_names"] = list(datasets)
            for dataset_name, (values, by_sample, by_time) in datasets.items():
                group[dataset_name] = np.float32(values)
                group[dataset_name].attrs.update(
                    sample_varying=by_sample,
                    time_varying=by_time,
                    dim_varying=[True, dataset_name != "profile"],
                )

        times = generator.uniform(0.1, 1) * np.arange(snapshot_count)
        coordinates = {"time": times, "x": np.arange(space[0]), "y": np.arange(space[1]) ** 1.3}
        write_group("dimensions", {name: (values, False, False) for name, values in coordinates.items()})
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        write_group("scalars", {"gain": (gain, True, False), "viscosity": (0.01, False, False)})
        write_group(
            "t0_fields",
            {
                "density": (density, True, True),
                "profile": (profile, False, True),
                "speed": (speed, True, False),
            },
        )
        write_group("t1_fields", {"velocity": (waves[..., 1:3], True, True)})
        write_group("t2_fields", {"D": (waves[..., 3:].reshape(*shape, 2, 2), True, True)})
        boundary = file.create_group("boundary_conditions/x_periodic")
        boundary.attrs.update(bc_type="PERIODIC", associated_dims=["x"], associated_fields=[])
        boundary["mask"] = np.isin(np.arange(space[0]), [0, space[0] - 1])
    scalar_fields = np.stack([density, np.broadcast_to(profile, shape)], -1)
    return np.concatenate([scalar_fields, waves[..., 1:]], -1, dtype=np.float32)
