"""Finding a data set's folders and files, whatever their letter case."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from rsjax.config import DataConfig
from rsjax.errors import UserError


def data_root(config: DataConfig, expected: str) -> Path:
    """The folder that the config names; `expected` says what it should hold."""
    fix = f"Pass --config.data.root=DIR, the folder that holds {expected}."
    if config.root is None:
        raise UserError(f"data.root is not set. {fix}")
    root = Path(config.root).expanduser()
    if not root.is_dir():
        raise UserError(f"data.root is {root}, which is not a folder. {fix}")
    return root


def entries(folder: Path) -> list[Path]:
    """Sorted, and without hidden files such as the `._name` twins that macOS leaves."""
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from None
    return [folder / name for name in names if not name.startswith(".")]


def abridged(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest if names else "nothing"


def wrong_layout(folder: Path, expected: str) -> UserError:
    found = abridged([path.name for path in entries(folder)])
    return UserError(
        f"Expected {expected} in {folder}, but found {found}. "
        "Check data.root, and that the data set is fully unpacked."
    )


def composed(name: str) -> str:
    """One spelling for an accented letter, which macOS writes as two characters."""
    return unicodedata.normalize("NFC", name)


def name_key(name: str) -> str:
    """Equal for "Storage Tank", "storage-tank" and "storage_tank"."""
    return "".join(filter(str.isalnum, name.casefold()))


def find_folder(parent: Path, name: str) -> Path | None:
    key = name_key(name)
    found = [path for path in entries(parent) if name_key(path.name) == key and path.is_dir()]
    return _only(found, "folder")


def require_folder(parent: Path, name: str) -> Path:
    found = find_folder(parent, name)
    if found is None:
        raise wrong_layout(parent, f'a folder "{name}"')
    return found


class Listing:
    """One folder's files of one kind, looked up by stem."""

    def __init__(self, folder: Path, suffixes: Collection[str]) -> None:
        self.folder = folder
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in entries(folder):
            if path.suffix.lower() in suffixes:
                self._files[path.stem.casefold()].append(path)

    def stems(self) -> list[str]:
        return [paths[0].stem for paths in self._files.values()]

    def find(self, stem: str) -> Path | None:
        return _only(self._files.get(stem.casefold(), []), "file")

    def path(self, stem: str, usual_suffix: str) -> Path:
        """The file, or where it would usually be."""
        return self.find(stem) or self.folder / (stem + usual_suffix)


def all_stems(*listings: Listing) -> list[str]:
    """Every stem in any listing, sorted, and spelled as in the first that has it."""
    stems = {stem.casefold(): stem for files in reversed(listings) for stem in files.stems()}
    return [stems[key] for key in sorted(stems)]


def _only(paths: Sequence[Path], kind: str) -> Path | None:
    if len(paths) > 1:
        raise UserError(f"Both {paths[0]} and {paths[1]} could be the {kind} to read. Remove one.")
    return paths[0] if paths else None
