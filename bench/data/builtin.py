"""Locating the cards of the built-in data sets, without importing any third-party library."""

from pathlib import Path


def get_builtin_directory() -> Path:
    """Return the directory of the built-in cards: in the package if installed, else at the root of the checkout."""
    package_directory = Path(__file__).parents[1]
    installed_directory = package_directory / "_datasets"
    return installed_directory if installed_directory.is_dir() else package_directory.parent / "datasets"


def list_builtin_cards() -> dict[str, Path]:
    """Return the path of each built-in data set's card, keyed by the data set's name."""
    return {path.stem: path for path in sorted(get_builtin_directory().glob("*.toml"))}
