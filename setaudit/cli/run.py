"""Runs one parsed command line: configuration, the command's Python function, then the reports."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import setaudit
from setaudit.cli.outputs import checked_destinations, deliver
from setaudit.cli.streams import progress_listener, tell
from setaudit.errors import InputError
from setaudit.files import will_read, will_write
from setaudit.options.commands import ReportOptions
from setaudit.options.config import FILE_NAME, Config, find_config, read_config
from setaudit.options.merge import merged_arguments, merged_forms, merged_options, narrowed
from setaudit.progress import listening
from setaudit.report.results import Finding


def run_command(
    command: str, typed: Sequence[Any], flags: Mapping[str, Any], config_path: str | None, no_config: bool
) -> int:
    """Returns the exit code."""
    policy = None
    if command == "init":  # it writes the configuration, and reads one only to measure that model again
        flags = {**flags, "path": flags["path"] or config_path}
        policy = flags["path"] or FILE_NAME
        if typed[0] is not None:
            config_path, no_config = None, True
    config = _config(config_path, no_config)
    arguments = merged_arguments(command, config, typed)
    own_flags = {name: value for name, value in flags.items() if not hasattr(ReportOptions, name)}
    options = merged_options(command, config, typed, own_flags)
    forms = merged_forms(command, config, flags)
    options, notes = narrowed(command, options, own_flags)
    outputs = checked_destinations(forms, {"save": options.get("save"), "path": policy})
    outputs.pop("path", None)  # init may read the configuration that it replaces
    keywords = {key.replace("-", "_"): value for key, value in options.items()}
    with will_write(outputs), listening(progress_listener(sys.stderr), tell), redirect_stdout(sys.stderr):
        named = [*arguments, config.path, *(value for key, value in options.items() if key != "save")]
        will_read(*(path for path in named if isinstance(path, str | Path)))
        result = getattr(setaudit, command)(*arguments, **keywords)
    findings = [Finding(severity="warning", evidence="observed", text=note) for note in notes]
    deliver(replace(result, findings=(*findings, *result.findings)), forms, config.path)
    return result.exit_code


def _config(path: str | None, ignored: bool) -> Config:
    if path is not None and ignored:
        raise InputError("--config and --no-config contradict each other. Drop one of them.")
    if path is not None:
        return read_config(Path(path))
    return Config() if ignored else find_config(Path.cwd())
