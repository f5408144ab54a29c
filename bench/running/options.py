"""The options that control fitting, scoring and output, as opposed to reading and windowing the data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bench.data.options import WindowLength
from bench.support.options import Flag, Positive, create_list_splitter

SmallCount = Annotated[int, Field(gt=0, le=1000)]
MetricOption = str | Callable[..., object]
MetricList = Annotated[
    tuple[MetricOption, ...],
    create_list_splitter(","),
    BeforeValidator(lambda value: [value] if callable(value) else value),
]


# The class docstring is the title of this group of options in --help.
@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Running"""

    out: Annotated[
        str | Path | None, Flag("the report's directory (from the command line, reports/latest)", "DIR")
    ] = None
    figures: Annotated[bool, Flag("whether the report has figures")] = True
    metric: Annotated[
        MetricList,
        Flag(
            "further metrics: built-in names, or FILE.py:FUNCTION; may be repeated",
            "NAME",
            is_repeatable=True,
        ),
    ] = ()
    rank_by: Annotated[
        MetricOption, Flag("the metric that ranks and tunes, in place of the default score", "NAME")
    ] = ""
    members: Annotated[int, Field(ge=2, le=1000), Flag("the size of each ensemble", "N")] = 16
    protocol: Annotated[
        Literal["well"] | None, Flag("read and score a directory of The Well as that benchmark does", "well")
    ] = None
    seeds: Annotated[SmallCount, Flag("fit each forecaster with seeds 0 to N - 1", "N")] = 1
    rollout: Annotated[
        WindowLength | None, Flag("also feed forecasts back, out to this lead time", "STEPS")
    ] = None
    threshold: Annotated[
        Positive,
        Flag("a rollout is valid until its error passes this fraction of the fluctuations", "FRACTION"),
    ] = 0.3
    long_run: Annotated[
        WindowLength | None,
        Flag("also let forecasters run this long, and compare their statistics with the flow's", "STEPS"),
    ] = None
    calibrate: Annotated[
        bool, Flag("whether the last third of the validation windows is withheld for prediction intervals")
    ] = True
    against: Annotated[str, Flag("table this method's paired difference to each other one", "NAME")] = ""
    leaderboard: Annotated[bool, Flag("rank with the published results of a built-in data set")] = False
    device: Annotated[str, Flag("where networks train", "auto|cpu|cuda")] = "auto"
    jobs: Annotated[SmallCount, Flag("fit in N processes, which share the cores", "N")] = 1
    threads: Annotated[
        SmallCount | None, Flag("threads for each fit (the cores divided by the jobs)", "N")
    ] = None
    scheduler: Annotated[str | None, Flag("fit on a Dask cluster", "ADDRESS")] = None
    refit: Annotated[bool, Flag("ignore cached fits")] = False
    save_models: Annotated[bool, Flag("write fitted forecasters to OUT/models, for `forecast`")] = False
    save_forecasts: Annotated[bool, Flag("write the test forecasts to OUT/forecasts, as NetCDF")] = False
