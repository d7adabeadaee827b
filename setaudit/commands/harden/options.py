"""Options of `setaudit harden`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from setaudit.commands.perturb.options import TASKS
from setaudit.options.common import ModelOptions, TimeOptions
from setaudit.options.data import DataOptions
from setaudit.options.declare import option

GUARDS = ("auto", "leave-out", "vote")


@dataclass(frozen=True, kw_only=True)
class HardenOptions(ModelOptions, DataOptions, TimeOptions):
    """Options of `setaudit harden`."""

    count: int = option(1, "How many planted elements to survive.", metavar="K", minimum=1, maximum=500)
    guard: str = option("auto", "'auto' takes the one that certifies most.", metavar="HOW", choices=GUARDS)
    groups: int | None = option(
        None, "Hash the elements into M groups. Default: try a few.", metavar="M", minimum=3, maximum=1024
    )
    task: str = option("auto", "What the output means.", metavar="TASK", choices=(*TASKS, "segmentation"))
    threshold: float | None = option(
        None, "For two classes: class 1 is a score above P.", metavar="P", minimum=-sys.float_info.max
    )
    save: Path | None = option(None, "Write the guarded model as an ONNX file.", metavar="PATH")
    min_certified: float | None = option(
        None, "Fail if the proved accuracy is lower.", metavar="RATE", minimum=0, maximum=1, gate=True
    )
