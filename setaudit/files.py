"""Hashes files, and writes them whole, or not at all, and never over something that the run reads."""

import functools
import hashlib
import os
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, ParamSpec, TypeAlias, TypeVar

from setaudit.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")
PathName: TypeAlias = str | os.PathLike[str]


@dataclass
class _Output:
    flag: str
    path: PathName
    is_read: bool = False


_outputs: ContextVar[tuple[_Output, ...]] = ContextVar("outputs", default=())


@contextmanager
def will_write(paths: Mapping[str, PathName | None]) -> Iterator[None]:
    """Name a run's outputs, by flag. If the run reads one, it ends in an error, even if it catches it."""
    token = _outputs.set((*_outputs.get(), *(_Output(flag, path) for flag, path in paths.items() if path)))
    try:
        yield
        will_read()
    finally:
        _outputs.reset(token)


def spares_inputs(command: Callable[P, T]) -> Callable[P, T]:
    """Make a command's `save` keyword refuse a file that the command reads."""

    @functools.wraps(command)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        save = options.get("save")
        with will_write({"save": save if isinstance(save, str | os.PathLike) else None}):
            return command(*arguments, **options)

    return guarded


def will_read(*paths: PathName) -> None:
    """Stop the run if it is going to overwrite one of these files. Hashing a file calls this."""
    for output in _outputs.get():
        if os.path.isfile(output.path):
            output.is_read |= any(os.path.exists(one) and os.path.samefile(one, output.path) for one in paths)
        if output.is_read:
            raise InputError(
                f"{output.path}: --{output.flag} would overwrite an input of this run. Choose another path."
            )


def sha256_of(paths: Iterable[Path]) -> str:
    """The SHA-256 of the files' bytes, one file after another."""
    digest = hashlib.sha256()
    for path in paths:
        will_read(path)
        with path.open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def is_device(path: Path) -> bool:
    """Such as `/dev/null`, `/dev/stdout` or a pipe, which must be written to and not replaced."""
    return os.path.exists(path) and (
        not path.is_file() or (path.parts[:2] == ("/", "dev") and path.is_symlink())
    )


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content appears at `path` only if the block finishes.

    A link is followed, and a file that is replaced keeps its permissions.
    """
    will_read()
    try:
        with path.open("ab") if is_device(path) else _replacing(Path(os.path.realpath(path))) as stream:
            yield stream
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another path.") from error


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    partial = target.with_name(f".setaudit.{uuid.uuid4().hex[:8]}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    old = target.stat() if os.path.lexists(target) else None
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    try:
        with open(partial, "xb", opener=functools.partial(os.open, mode=mode)) as stream:
            yield stream
        if old:
            with suppress(PermissionError, AttributeError):  # not ours to give, or not on this system
                os.chown(partial, old.st_uid, old.st_gid)
            partial.chmod(mode)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
