"""Options of `setaudit inspect`."""

from dataclasses import dataclass

from setaudit.options.common import ModelOptions, SizeOptions


@dataclass(frozen=True, kw_only=True)
class InspectOptions(SizeOptions, ModelOptions):
    """Which function of the model file is shown, and at what size."""
