"""Exit codes and messages. Results go to stdout, and everything else to stderr."""

import contextlib
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path

from oakbench.documents.units import printable
from oakbench.errors import InputError


class Exit(IntEnum):
    OK = 0
    FINDING = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    NOT_MEASURED = 4
    INTERRUPTED = 130


def exit_for(statuses: Collection[str]) -> Exit:
    """Return the exit code for a run whose rows have these statuses."""
    from oakbench.rows import FAILURE_STATUSES

    if set(statuses) & set(FAILURE_STATUSES):
        return Exit.FINDING
    return Exit.OK if set(statuses) - {"skipped"} else Exit.NOT_MEASURED


def show(text: str = "", end: str = "\n") -> None:
    """Print a result to stdout, escaping the characters that its encoding cannot represent."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end=end)


def show_table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> None:
    from oakbench.reporting.markup import columns

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None  # a pipe gets a line a row
    show(columns(headers, ([str(cell) for cell in row] for row in rows), width=width))


def short_path(path: Path | str) -> str:
    """Return a path from the current folder if it lies within it, and otherwise as it is."""
    with contextlib.suppress(OSError, ValueError):
        return str(Path(path).relative_to(Path.cwd()))
    return str(path)


def check_output(path: Path | None, inputs: Iterable[Path] = ()) -> None:
    """Before any work is done, reject an --output that cannot be written or is one of the inputs."""
    if path is None:
        return
    with _explain_write_errors(path):
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"--output {path} is an input too, and would be lost; choose another file")
        if path.is_dir():
            raise InputError(f"--output {path} cannot be written: it is a folder; name a file")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"--output {path} cannot be written: the file is read-only")
        if not path.exists() or path.is_file():
            _temporary_path(path).touch()
            _temporary_path(path).unlink()


def _temporary_path(path: Path) -> Path:
    """Return the temporary file that is written first, so that `path` is replaced whole or not at all."""
    return path.resolve().with_name(f".oakbench-output.{os.getpid()}")


@contextlib.contextmanager
def _explain_write_errors(path: Path) -> Iterator[None]:
    """Turn an error in writing `path` into a message that names its cause."""
    try:
        yield
    except (OSError, RuntimeError) as error:  # Path.resolve raises RuntimeError for a symlink loop
        folder = Path(os.path.realpath(path)).parent
        missing = "takes no new file" if os.path.isdir(folder) else "does not exist"
        causes: dict[type, str] = {
            FileNotFoundError: f"the folder {folder} {missing}",
            NotADirectoryError: f"{folder} is not a folder",
            PermissionError: f"you have no permission to write in {folder}",
        }
        cause = causes.get(type(error), getattr(error, "strerror", error))
        raise InputError(f"--output {path} cannot be written: {cause}") from error


def write_output(text: str | Iterable[str], path: Path | None) -> None:
    """Write a result, given whole or in pieces, to stdout or as UTF-8 to a file."""
    pieces = [text, "\n"] if isinstance(text, str) else text
    if path is None:
        for piece in pieces:
            show(piece, end="")
        return
    with _explain_write_errors(path):
        if path.exists() and not path.is_file():
            _write(pieces, path)
            return
        temporary = _temporary_path(path)
        try:
            _write(pieces, temporary)
            temporary.replace(path.resolve())
        finally:
            temporary.unlink(missing_ok=True)


def _write(pieces: Iterable[str], path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(pieces)


def inform(text: str) -> None:
    """Print a message to stderr."""
    sys.stdout.flush()  # keeps the order of lines if stdout and stderr go to one file
    print(printable(text), file=sys.stderr)


def complain(text: str) -> None:
    """Print a warning or an error to stderr, after the program's name."""
    inform(f"oakbench: {text}")


def show_progress_messages() -> None:
    """Print what the library logs about slow preparations, such as installs and imports, once each."""
    import logging

    said: set[str] = set()

    class Informer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()) not in said:
                said.add(message)
                inform(message)

    logger = logging.getLogger("oakbench")
    logger.handlers, logger.propagate = [Informer()], False
    logger.setLevel(logging.INFO)
