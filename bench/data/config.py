"""The configuration that defines a data set and its windows, and its TOML file, the card."""

import glob
import os
import tomllib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, NamedTuple

import tomli_w
from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, JsonValue

from bench.data.builtin import list_builtin_cards
from bench.data.options import CountPerSplit, ReadOptions, WindowLength, WindowOptions
from bench.support.errors import InputError
from bench.support.outputs import write_output_atomically
from bench.support.validation import declare_stored_keys, to_json_values, validate_as

PathPatterns = Annotated[
    tuple[str, ...], BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths)
]


@dataclass(frozen=True)
class Download:
    """The URL and checksum of a published file, and its owners' terms of use."""

    __pydantic_config__ = declare_stored_keys("url sha256 terms", strict=True)

    url: Annotated[str, Field(pattern=r"(?i)^https?://[^/\s]")]
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
    terms: str = ""


@dataclass(frozen=True, kw_only=True)
class DatasetConfig(WindowOptions, ReadOptions):
    """A data set's options, and one of: its `source` files, a file to `download`, or the `flow` to simulate."""

    __pydantic_config__ = declare_stored_keys(
        "axes variables inputs vector grid order resample crop downsample skip stop every dt periodic"
        " missing_value valid_flag outliers name k p split strides train_windows noise noise_seed format"
        " description citation source download flow first_targets windows test_span metric rank_by parameters protocol",
        strict=True,
    )

    format: Literal[1, 2] = 2
    """The version of the card. `migrate_card` converts format 1 when its data is opened."""
    description: str = ""
    citation: str = ""
    source: PathPatterns = ()
    download: Download | None = None
    flow: dict[str, JsonValue] | None = None
    parameters: dict[str, dict[str, FiniteFloat]] | None = None
    """Scalars by name, such as a Reynolds number, for each pattern that matches the end of a source file's path."""
    protocol: Literal["well"] | None = None
    """The outside benchmark whose conventions apply; see `bench.data.well_protocol`."""
    metric: PathPatterns = ()
    """The metrics that are added to those of --metric."""
    rank_by: str = ""
    """The default of --rank-by."""
    first_targets: CountPerSplit | None = None
    windows: CountPerSplit | None = None
    test_span: tuple[WindowLength, WindowLength] | None = None
    """The largest k and p of a sweep. Every step of the sweep uses only the test windows that these allow."""

    @property
    def attribution(self) -> tuple[str, ...]:
        """Sentences with the terms of use and the citation of a downloaded file; empty for other data."""
        texts = {"Terms of use": self.download.terms, "Cite": self.citation} if self.download else {}
        return tuple(f"{heading}: {text}." for heading, text in texts.items() if text)

    def override_options(self, **options: object) -> DatasetConfig:
        """Return a validated copy with `options`, as text or typed values, overridden. A value of None is ignored."""
        overrides = {key: value for key, value in options.items() if value is not None}
        config = validate_as(DatasetConfig, self.get_non_default_options() | overrides)
        # Fixed windows are valid only for the split and sampling that they were declared with.
        if any(getattr(config, key) != getattr(self, key) for key in ("split", "skip", "stop", "every")):
            stale_keys = {"first_targets", "windows"}
        else:
            stale_keys = {"windows"} if config.strides != self.strides else set()
        return replace(config, **dict.fromkeys(stale_keys - overrides.keys()))  # type: ignore[arg-type]

    def get_non_default_options(self) -> dict[str, JsonValue]:
        """Return the card keys whose values differ from their defaults, with those values as JSON."""
        return to_json_values(self)


class DatasetSpec(NamedTuple):
    """A data set's configuration, and its array or xarray object if the data is in memory."""

    config: DatasetConfig
    data: Any = None


def resolve_dataset_specs(argument: Any, options: dict[str, object]) -> list[DatasetSpec]:
    """Return a spec, with `options` applied, for each data set in `argument`.

    `argument` is a name, path, config, array or xarray object, a list or tuple of those, or comma-separated text.
    """
    if isinstance(argument, str) and "," in argument and not Path(argument).exists():
        argument = [part.strip() for part in argument.split(",") if part.strip()]
    if isinstance(argument, list | tuple):
        return [dataset_spec for item in argument for dataset_spec in resolve_dataset_specs(item, options)]
    if isinstance(argument, str | os.PathLike):
        argument = resolve_config(argument)
    if isinstance(argument, DatasetConfig):
        return [DatasetSpec(argument.override_options(**options))]
    return [DatasetSpec(DatasetConfig(name="data").override_options(**options), argument)]


def is_card(argument: Any) -> bool:
    """Return whether `argument` is a built-in name or the path of a card, and so has reading options already."""
    text = os.fspath(argument) if isinstance(argument, str | os.PathLike) else ""
    return text in list_builtin_cards() or text.lower().endswith(".toml")


def resolve_config(name_or_path: str | os.PathLike[str]) -> DatasetConfig:
    """Return the config for `name_or_path`: a built-in name, a card's path, or a path or pattern of data files."""
    text = os.fspath(name_or_path)
    return (
        read_card(list_builtin_cards().get(text, Path(text)))
        if is_card(text)
        else create_config_from_files([text])
    )


def create_config_from_files(patterns: list[str]) -> DatasetConfig:
    """Return one config for all files that match `patterns`, named after the file or their common directory."""
    paths = [Path(pattern).expanduser().absolute() for pattern in patterns]
    common_path = Path(os.path.commonpath([path for path in paths if path.drive == paths[0].drive]))
    while glob.has_magic(str(common_path)) and not common_path.exists():
        common_path = common_path.parent
    name = common_path.resolve().name if common_path.is_dir() else common_path.stem
    return DatasetConfig(name=name, source=tuple(map(str, paths)))


def read_card(path: Path) -> DatasetConfig:
    """Return the config in the card at `path`, with absolute source paths. Raise InputError if it is invalid."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the card {path}: {error}") from error
    version = table.get("format")
    if isinstance(version, int) and version > DatasetConfig.format:
        raise InputError(f"the card {path} is in format {version}; upgrade flowcast-bench")
    config = validate_as(DatasetConfig, {"name": path.stem, "format": 1} | table, path)
    if sum(map(bool, (config.source, config.download, config.flow))) != 1:
        raise InputError(f"{path} must have either `source`, a [download] table or a [flow] table")
    if config.parameters and not config.source:
        raise InputError(
            f"{path}: [parameters] describes the files in `source`, which this card does not have"
        )
    if config.parameters and "inputs" not in table:
        names = dict.fromkeys(name for values in config.parameters.values() for name in values)
        config = replace(config, inputs=tuple(names))
    if config.flow:
        from bench.flows.simulation import create_flow  # the solvers are slow to import

        create_flow(config.flow, path)
    sources = tuple(_resolve_source(source, path.resolve().parent) for source in config.source)
    rank_by, *metrics = (
        _resolve_metric(target, path.resolve().parent) for target in (config.rank_by, *config.metric)
    )
    return replace(config, source=sources, metric=tuple(metrics), rank_by=rank_by)


def write_card(config: DatasetConfig, path: Path) -> None:
    """Write `config` to `path` as a card. Source paths are relative to it, so that card and data can move together."""
    sources = tuple(make_relative_path(source, path.resolve().parent) for source in config.source)
    table = {"format": config.format} | replace(config, source=sources).get_non_default_options()
    with write_output_atomically(path) as temporary_path:
        temporary_path.write_text(tomli_w.dumps(table), "utf-8")


def make_relative_path(path: str, directory: Path) -> str:
    """Return `path` relative to `directory`, with portable forward slashes. A path on another drive stays absolute."""
    with suppress(ValueError):
        path = os.path.relpath(path, directory)
    return path.replace(os.sep, "/")


def _resolve_source(source: str, card_directory: Path) -> str:
    """Return the normalised absolute form of `source`, a path or pattern in a card in `card_directory`."""
    if "\\" in source and not os.path.exists(card_directory / source):  # the card was written on Windows
        source = PureWindowsPath(source).as_posix()
    return os.path.normpath(card_directory / os.path.expanduser(source))


def _resolve_metric(target: str, card_directory: Path) -> str:
    """Return the metric `target` of a card in `card_directory`, with an absolute path if it is FILE.py:FUNCTION."""
    location, _, name = target.rpartition(":")
    return f"{_resolve_source(location, card_directory)}:{name}" if location.endswith(".py") else target
