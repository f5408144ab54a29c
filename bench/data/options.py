"""The options that define a data set and its windows. Each is also a key of a card.

The docstring of each class is the heading of its options in the command-line help.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from bench.support.options import Count, Flag, Index, Positive, create_list_splitter

MAX_WINDOW_LENGTH = 100_000
WindowLength = Annotated[int, Field(gt=0, le=MAX_WINDOW_LENGTH)]
GridShape = Annotated[tuple[Count, ...], create_list_splitter("x"), Field(min_length=1, max_length=3)]
CountPerSplit = Annotated[tuple[Count, Count, Count], create_list_splitter(",")]
SplitSizes = Annotated[tuple[Positive, Positive, Positive], create_list_splitter(",")]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Reading the data"""

    axes: Annotated[
        str | None,
        Flag("one per dimension: t time, z y x space, n points, c component, r run; e.g. cyxt", "LETTERS"),
    ] = None
    variables: Annotated[
        tuple[str, ...],
        create_list_splitter(","),
        Flag("names to use, or column numbers from 0; also names an array's components", "U,V"),
    ] = ()
    inputs: Annotated[
        tuple[str, ...],
        create_list_splitter(","),
        Flag("what is known in advance: scalars, one a snapshot or one a run, and static fields", "A,B"),
    ] = ()
    vector: Annotated[
        bool | None, Flag("whether the variables are one vector's x, y, z (by their names)")
    ] = None
    grid: Annotated[GridShape | None, Flag("the shape of flattened snapshots", "NYxNX")] = None
    order: Annotated[
        Literal["C", "F"] | None, Flag("how they were flattened: C if x varies fastest, F if y does", "C|F")
    ] = None
    resample: Annotated[GridShape | None, Flag("interpolate scattered points onto a grid", "NYxNX")] = None
    crop: Annotated[str, Flag("keep these indices; a single index slices the axis away", "x=A:B,z=C")] = ""
    downsample: Annotated[Count, Flag("keep every Nth point along each axis", "N")] = 1
    skip: Annotated[Index, Flag("drop the first N snapshots of each run", "N")] = 0
    stop: Annotated[
        Count | None, Flag("drop the snapshots of each run from index N on, counted before --skip", "N")
    ] = None
    every: Annotated[Count, Flag("keep every Nth snapshot", "N")] = 1
    dt: Annotated[
        Positive | None, Flag("time between stored snapshots, in place of the files' own times", "STEP")
    ] = None
    periodic: Annotated[str, Field(pattern="^[xyz]*$"), Flag("the axes that wrap around", "xy")] = ""
    missing_value: Annotated[float | None, Flag("a number that marks missing data", "X")] = None
    valid_flag: Annotated[
        int | str | None,
        Field(union_mode="left_to_right"),
        Flag("the value of a flag column that marks a good vector; with several, NAME=N", "N"),
    ] = None
    outliers: Annotated[
        Literal["check", "mask", "keep"],
        Flag(
            "spikes, corrupt snapshots and dropped vectors: refuse them if they could move a score, count them as"
            " missing, or score them",
            "check|mask|keep",
        ),
    ] = "check"
    name: Annotated[str, Flag("what the report calls the data set", "TEXT")] = ""


@dataclass(frozen=True, kw_only=True)
class WindowOptions:
    """Windows"""

    k: Annotated[WindowLength, Flag("past snapshots that a forecaster sees", "N")] = 10
    p: Annotated[WindowLength, Flag("snapshots that it forecasts", "N")] = 6
    split: Annotated[
        SplitSizes | None,
        Flag("fractions, percentages or counts, in time order (0.7226,0.1275,0.15)", "TRAIN,VAL,TEST"),
    ] = None
    strides: Annotated[
        CountPerSplit, Flag("steps between training, validation and test windows", "A,B,C")
    ] = (
        1,
        1,
        1,
    )
    train_windows: Annotated[Count | None, Flag("use only the first N training windows", "N")] = None
    noise: Annotated[
        float,
        Field(ge=0, le=1000),
        Flag("add noise of this many standard deviations to what forecasters see", "FRACTION"),
    ] = 0
    noise_seed: Annotated[int, Field(ge=0), Flag("the noise's seed", "N")] = 0
