"""Forecasters of flow fields. Exported names are imported lazily, so importing this package loads no library."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forecasters.core.capabilities import Capabilities
    from forecasters.core.interface import BadSetting, Forecaster, NotApplicable
    from forecasters.core.layout import Layout
    from forecasters.core.windows import Windows

__all__ = ["BadSetting", "Capabilities", "Forecaster", "Layout", "NotApplicable", "Windows"]
_MODULE_BY_NAME = {"Capabilities": "capabilities", "Layout": "layout", "Windows": "windows"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'forecasters' has no attribute {name!r}")
    module_name = _MODULE_BY_NAME.get(name, "interface")
    return getattr(importlib.import_module(f"forecasters.core.{module_name}"), name)
