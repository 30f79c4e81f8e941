"""Finds the bundled data files, and merges a user's data folder over them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from oakbench.documents import loading
from oakbench.documents.loading import Document, Place
from oakbench.documents.paths import StrPath, absolute
from oakbench.errors import InputError, suggestion

_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

NAMES_FILE = "names.toml"

_TABLES = ("metrics.toml", "subjects.toml", "packages.toml", "agents.toml")
_CONFIG_FILES = (*_TABLES, "command_semantics.json", NAMES_FILE)
_CONFIG_ENTRIES = ("agents", "lanes", "subject_kinds", *_CONFIG_FILES)
_YAML = (".yaml", ".yml")
_SUFFIXES_BY_FOLDER = {"config/lanes": _YAML, "config/subject_kinds": (".json",), "scenarios": _YAML}


@dataclass(frozen=True, slots=True)
class DataFolders:
    """The bundled data folder, then the user's if there is one. The user's entries override bundled ones."""

    roots: tuple[Path, ...]

    @classmethod
    def open(cls, data_dir: StrPath | None = None) -> "DataFolders":
        root = BUNDLED if data_dir is None else absolute(data_dir)
        if root.resolve() == BUNDLED:
            return cls((BUNDLED,))
        if not ((root / "config").is_dir() or (root / "scenarios").is_dir()):
            raise InputError(f"--data {root}: no config/ or scenarios/ there; `oakbench init DIR` makes them")
        return cls((BUNDLED, root))

    def documents(self, name: str, schema: str) -> list[Document]:
        """Load the file `name` from each data folder that has it."""
        return [_load(root / name, schema) for root in self.roots if (root / name).exists()]

    def load_folder(self, folder: str, schema: str) -> list[tuple[str, Document]]:
        """Load each file in `folder`, paired with its name without the suffix. Bundled files come first."""
        found = []
        for root in self.roots:
            stems: dict[str, Path] = {}
            for path in _visible_entries(root / folder):
                if path.suffix in _SUFFIXES_BY_FOLDER[folder]:
                    if stems.setdefault(path.stem, path) != path:
                        raise InputError(f"{path}: duplicates {stems[path.stem].name}; keep one")
                    found.append((path.stem, _load(path, schema)))
        return found

    def entries(self, name: str, schema: str, table: str) -> dict[str, tuple[dict[str, Any], Place]]:
        """Return the entries of one table in the file `name`, merged by key across the data folders."""
        return {
            key: (entry, document.place.at(table, key))
            for document in self.documents(name, schema)
            for key, entry in document.data.get(table, {}).items()
        }

    def files(self) -> Iterator[tuple[str, Path]]:
        """Yield the relative name and the path of every data file that can affect a measurement."""
        for root in self.roots:
            paths = [root / "config" / name for name in _CONFIG_FILES if name != NAMES_FILE]
            for folder, suffixes in _SUFFIXES_BY_FOLDER.items():
                paths += [path for path in _visible_entries(root / folder) if path.suffix in suffixes]
            yield from ((str(path.relative_to(root)), path) for path in paths if path.is_file())

    def stray_files(self) -> Iterator[str]:
        """Yield a message for each file that looks like data but that oakbench does not read."""
        for root in self.roots:
            for path in _visible_entries(root / "config"):
                if path.name not in _CONFIG_ENTRIES and path.suffix != ".md":
                    yield f"{path}: oakbench does not read this {suggestion(path.name, _CONFIG_ENTRIES)}"
            for folder, suffixes in _SUFFIXES_BY_FOLDER.items():
                for path in _visible_entries(root / folder):
                    if path.is_file() and path.suffix not in (*suffixes, ".md"):
                        yield f"{path}: oakbench does not read this; files here end in {suffixes[0]}"


def _visible_entries(folder: Path) -> list[Path]:
    """List a folder without hidden files and editors' backups."""
    paths = folder.iterdir() if folder.is_dir() else ()
    return sorted(path for path in paths if not path.name.startswith((".", "#")) and path.name[-1] != "~")


def _load(path: Path, schema: str) -> Document:
    bundled = any(path.is_relative_to(BUNDLED / folder) for folder in ("config", "scenarios"))
    cacheable = bundled and path.name != NAMES_FILE  # `lint --record` rewrites the names file
    return (_load_bundled if cacheable else loading.load)(path, schema)


_load_bundled = lru_cache(maxsize=None)(loading.load_remembered)
