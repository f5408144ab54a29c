"""`cache`: show or clear the simulated flows and finished fits."""

from argparse import ArgumentParser

from bench.support import cache
from bench.support.console import print_result


def add_arguments(parser: ArgumentParser) -> None:
    """Add the action and the cache category to `parser`."""
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    parser.add_argument("category", nargs="?", choices=cache.CATEGORIES, help="only this category")


def execute_command(action: str, category: str | None) -> None:
    """Print the entry count and size of `category`, or of all if None, after clearing it if `action` is "clear"."""
    print_result(f"Cache: {cache.get_cache_directory()} (BENCH_CACHE moves it)")
    for name in [category] if category else cache.CATEGORIES:
        if action == "clear":
            print_result(f"  cleared {cache.clear_entries(name)} {name}")
        entries = cache.list_entries(name)
        byte_count = sum(path.stat().st_size for entry in entries for path in cache.list_entry_files(entry))
        print_result(f"  {len(entries)} {name}, {byte_count / 1e6:.1f} MB")
