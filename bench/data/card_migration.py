"""Migration of a card of format 1, whose behaviour depends on its data, to explicit options of the current format."""

from dataclasses import replace

from bench.data.assembly.flags import OPENPIV_FLAG_NAMES
from bench.data.assembly.lazy_dataset import LazyDataset
from bench.data.assembly.roles import find_variable_columns
from bench.data.assembly.variable_selection import sort_components
from bench.data.config import DatasetConfig

OPTIONS_EXEMPT_FROM_USE = frozenset({"axes", "valid_flag", "missing_value", "order"})


def migrate_card(config: DatasetConfig, lazy_dataset: LazyDataset) -> tuple[DatasetConfig, LazyDataset]:
    """Return a current config that reads `lazy_dataset` as the format 1 card `config` does, and that data set.

    Format 1 keeps a vector's components in the file's order, ignores a column `flag` of unknown codes, applies
    OpenPIV's convention to any table's mask, and tolerates options that have no effect.
    """
    names = lazy_dataset.variables
    all_columns = list(range(len(names)))
    variables, valid_flag = config.variables, config.valid_flag
    is_unordered = sort_components(all_columns, lazy_dataset) != all_columns
    if not variables and (is_unordered or "flag" in map(str.lower, names)):
        lazy_dataset, variable_columns = find_variable_columns(lazy_dataset)
        variables = tuple(names[column] for column in variable_columns)
    mask_names = [name for name in names if name.lower() in OPENPIV_FLAG_NAMES and name not in variables]
    if valid_flag is None and lazy_dataset.is_table and len(mask_names) == 1:
        valid_flag = f"{mask_names[0]}=0"
    lazy_dataset = replace(lazy_dataset, used_options=OPTIONS_EXEMPT_FROM_USE)
    return replace(
        config, format=DatasetConfig.format, variables=variables, valid_flag=valid_flag
    ), lazy_dataset
