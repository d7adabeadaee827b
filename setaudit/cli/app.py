"""Generates the Typer application from the table of commands and their options."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from setaudit.errors import InternalError
from setaudit.options.build import DeclaredOption
from setaudit.options.commands import (
    COMMANDS,
    COMPOSITE,
    PARTS,
    Argument,
    ReportOptions,
    flags_of,
    parts_taking,
)
from setaudit.options.common import DomainOptions, ModelOptions
from setaudit.options.data import DataOptions
from setaudit.options.engine import EngineOptions
from setaudit.version import __version__

_HELP = """Audit how far a trained set model's output can move when its input set changes.

Start with: setaudit audit MODEL DATA"""
_EXIT_CODES = "Exit codes: 0 passed, 1 a gate failed, 2 bad input, 3 a gate is undecided, 4 internal error."
_SHARED_PANELS = {
    "Model": ModelOptions,
    "Sets that a proof covers": DomainOptions,
    "Data": DataOptions,
    "Computing distances": EngineOptions,
    "Reports": ReportOptions,
}
_PANELS = ("Most used", "Gates", "Further options", *(f"For {part}" for part in PARTS), *_SHARED_PANELS)
_MOST_USED = "metric attack eps count suite size box sample baseline force time-limit json html"


def build_app(first_word: str | None = None) -> typer.Typer:
    """The application. If `first_word` names a command, only that one is built."""
    app = typer.Typer(
        cls=_Group,
        help=_HELP,
        epilog=_EXIT_CODES,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_global_options)
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        app.command(name, help=COMMANDS[name].summary, cls=_Command)(_callback(name))
    return app


def _as_typed(parameters: list[Any]) -> list[Any]:
    """Have values passed on as they were typed, and keep Python's type names out of the help.

    Typer would load pydantic to confirm that the values are text.
    """
    unchanged = SimpleNamespace(coerce=lambda value, *_, **__: value)
    for parameter in parameters:
        parameter.get_runtime_param = lambda: unchanged
        parameter.display_type = lambda ctx: None
    return parameters


class _Command(TyperCommand):
    def get_help_option(self, ctx: Any) -> Any:
        """Listed last. Typer would put it in a panel of its own, before the options that matter."""
        option: Any = super().get_help_option(ctx)
        option.rich_help_panel = "Configuration"
        return option

    def get_params(self, ctx: Any) -> list[Any]:
        return _as_typed(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _as_typed(super().get_params(ctx))


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"setaudit {__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Typer takes the options that precede a command from this signature."""


def _callback(command: str) -> Callable[..., None]:
    """A function whose signature tells Typer the command's arguments and flags."""
    arguments = COMMANDS[command].arguments

    def callback(config: str | None, no_config: bool, **values: Any) -> None:
        from setaudit.cli.run import run_command

        typed = [values.pop(argument.key) for argument in arguments]
        try:
            code = run_command(command, typed, values, config, no_config)
        except EOFError as error:  # Typer would exit with 1, which means a failed gate
            raise InternalError(repr(error)) from error
        raise typer.Exit(code)

    panels = [(_panel(command, flag), flag) for flag in flags_of(command).values()]
    panels.sort(key=lambda pair: (_PANELS.index(pair[0]), f" {_MOST_USED} ".find(f" {pair[1].key} ")))
    flags = [_flag(flag, panel) for panel, flag in panels]
    parameters = [*map(_argument, arguments), *flags, *_config_flags()]
    callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return callback


def _parameter(name: str, kind: Any, info: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=kind)


def _argument(argument: Argument) -> inspect.Parameter:
    """Optional for Typer, since the configuration may supply it."""
    info = typer.Argument(None, metavar=argument.metavar, help=argument.help, show_default=False)
    return _parameter(argument.key, list[str] | None if argument.many else str | None, info)


def _flag(flag: DeclaredOption, panel: str) -> inspect.Parameter:
    """Values arrive as text, or as `None` if not typed: `build_options` coerces and validates them."""
    shared: dict[str, Any] = {"help": _help(flag), "rich_help_panel": panel, "show_default": False}
    if flag.kinds == (bool,):
        names = f"--{flag.key}/--no-{flag.key}"
        return _parameter(flag.name, bool | None, typer.Option(None, names, **shared))
    if flag.spec.choices:
        shared["autocompletion"] = lambda: list(flag.spec.choices)
    info = typer.Option(None, f"--{flag.key}", metavar=flag.spec.metavar or "VALUE", **shared)
    return _parameter(flag.name, list[str] | None if flag.repeatable else str | None, info)


def _config_flags() -> list[inspect.Parameter]:
    shared: dict[str, Any] = {"rich_help_panel": "Configuration", "show_default": False}
    config = typer.Option(None, "--config", metavar="FILE", help="Use this, not setaudit.toml.", **shared)
    no_config = typer.Option(False, "--no-config", help="Read no configuration file.", **shared)
    return [_parameter("config", str | None, config), _parameter("no_config", bool, no_config)]


def _panel(command: str, flag: DeclaredOption) -> str:
    """The group of the help in which a flag is listed."""
    if flag.key in _MOST_USED.split():
        return "Most used"
    if flag.spec.gate:
        return "Gates"
    titles = [title for title, mixin in _SHARED_PANELS.items() if hasattr(mixin, flag.name)]
    parts = parts_taking(flag.key) if command in COMPOSITE else []
    return titles[0] if titles else f"For {parts[0]}" if len(parts) == 1 else "Further options"


def _help(flag: DeclaredOption) -> str:
    """The option's own help, with the choices and default where it does not state them."""
    text = flag.spec.help
    if not all(choice in text for choice in flag.spec.choices):
        text += f" One of: {', '.join(flag.spec.choices)}."
    if flag.repeatable and "repeat" not in text.lower():
        text += " Repeatable."
    if flag.default not in (None, ()) and flag.kinds != (bool,) and "default" not in text.lower():
        text += f" Default: {', '.join(map(str, flag.default)) if flag.repeatable else flag.default}."
    return text.replace("[", r"\[")
