"""Loading a dataset by applying the fix that each error message suggests."""

import re
import shlex

from synthetic import read_test_dataset

from bench.data.config import create_config_from_files
from bench.support.errors import InputError

OPTION = re.compile(r" --([a-z-]+)[ =](?!with )('[^']*'|\S*[^\s.;])")
SUGGESTED_OPTIONS = re.compile(rf"(?:as in|for example|pass)(?:{OPTION.pattern})+")
SUGGESTED_GLOB = re.compile(r"(?:only one, give|pattern such as) ('[^']*'|\S+)$")
MAX_RETRIES = 4


def read_with_suggested_options(source, **options):
    """Return the FlowDataset of `source`, and `options` plus those that were needed to load it.

    After each InputError, retry with the first file pattern or options that its message suggests, verbatim.
    """
    for _ in range(MAX_RETRIES):
        try:
            return read_test_dataset(source, **options), options
        except InputError as error:
            option_match = SUGGESTED_OPTIONS.search(str(error))
            glob_match = SUGGESTED_GLOB.search(str(error))
            if glob_match:
                source = create_config_from_files(shlex.split(glob_match[1]))
            elif option_match:
                for name, quoted_value in OPTION.findall(option_match[0]):
                    options = options | {name.replace("-", "_"): shlex.split(quoted_value)[0]}
            else:
                raise
    return read_test_dataset(source, **options), options
