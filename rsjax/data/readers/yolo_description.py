"""What a YOLO folder says of itself: `data.yaml`, Darknet's `obj.data`, or a list of classes."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rsjax.data.readers.loose import CLASS_LISTS
from rsjax.data.readers.rows import Place, head
from rsjax.data.readers.tree import SPLITS, File, with_suffix
from rsjax.data.readers.yolo_text import MOST_CLASSES
from rsjax.errors import Problem, UserError
from rsjax.files import read_lines, read_text

YAML_SUFFIXES = (".yaml", ".yml")
_DESCRIBES = re.compile(r"""^[\s{]*["']?(names|nc|train)["']?\s*:""", re.MULTILINE | re.IGNORECASE)


class Description(NamedTuple):
    names: Mapping[int, str] | None
    splits: Mapping[str, Sequence[Path]]
    """The folders and lists of each split that exists."""
    problems: Sequence[Problem]
    keypoints: bool


def describe(files: Sequence[File]) -> Description:
    yamls = [
        file
        for file in with_suffix(files, YAML_SUFFIXES)
        if file.key == "data" or _DESCRIBES.search(head(Path(file.path), 65536))
    ]
    if path := _topmost([file for file in yamls if file.key == "data"] or yamls):
        settings = _read_yaml(path)
    elif path := _topmost(with_suffix(files, [".data"])):
        settings = _read_darknet(path)
    else:
        return Description(_listed_names(files), {}, [], False)
    splits, problems = _splits(settings, path)
    return Description(_names(settings, path, files), splits, problems, "kpt_shape" in settings)


def _topmost(files: Sequence[File]) -> Path | None:
    depth = min((len(file.folders) for file in files), default=0)
    paths = [Path(file.path) for file in files if len(file.folders) == depth]
    for other in paths[1:]:
        if read_lines(other) != read_lines(paths[0]):
            raise UserError(f"Both {paths[0]} and {other} describe the set. Move one away.")
    return paths[0] if paths else None


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, so that a class may be called `no` or `010`."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_text(path), _Loader)
    except yaml.MarkedYAMLError as error:
        place = Place(path, error.problem_mark.line + 1)
        raise place.error(f"not valid YAML ({error.problem})", "Correct it.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not valid YAML. Save it as UTF-8 text.") from None
    if isinstance(settings, dict):
        settings = {key.strip().lower(): value for key, value in settings.items()}
    if not isinstance(settings, dict) or not {"names", "nc"} & set(settings):
        raise UserError(f"{path} names no classes. Add a line such as names: [car, ship].")
    return {key: value for key, value in settings.items() if value not in ("", "null", "~", [])}


def _read_darknet(path: Path) -> dict[str, Any]:
    pairs = (line.partition("=") for _, line in read_lines(path))
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs if value.strip()}
    return {"nc" if key == "classes" else key: value for key, value in settings.items()}


def _names(settings: Mapping[str, Any], path: Path, files: Sequence[File]) -> dict[int, str] | None:
    given, count = settings.get("names"), settings.get("nc")
    if count is not None and not (str(count).isdecimal() and 0 < int(count) <= MOST_CLASSES):
        raise UserError(f"{path} gives {count!r} classes. Give a number from 1 to {MOST_CLASSES}.")
    if isinstance(given, str) and (listed := _resolve(given, settings, path)) and listed.is_file():
        names: dict[int, str] | None = _read_class_list(listed)
    elif given is None or path.suffix == ".data":
        names = _listed_names(files) or {n: str(n) for n in range(int(count or 0))} or None
    else:
        names = _inline_names(given, path)
    if names and count is not None and len(names) != int(count):
        raise UserError(f"{path} gives {count} classes but {len(names)} names. Make them agree.")
    return names


def _inline_names(given: Any, path: Path) -> dict[int, str]:
    by_id = dict(enumerate(given)) if isinstance(given, list) else given
    if isinstance(by_id, dict) and all(
        str(key).isdecimal() and isinstance(name, str) and name.strip()
        for key, name in by_id.items()
    ):
        return dict(sorted((int(key), name.strip()) for key, name in by_id.items()))
    raise UserError(
        f"{path}: names is {str(given)[:100]}. Give a list such as [car, ship], or ids and names "
        "such as {0: car, 1: ship}."
    )


def _listed_names(files: Sequence[File]) -> dict[int, str] | None:
    lists = with_suffix(files, [".names", ".labels"])
    path = _topmost(lists or [f for f in with_suffix(files, [".txt"]) if f.key in CLASS_LISTS])
    return _read_class_list(path) if path else None


def _read_class_list(path: Path) -> dict[int, str]:
    lines = read_lines(path)
    for expected, (number, _) in enumerate(lines, start=1):
        if number != expected:
            cause = "a blank line leaves the ids of the classes after it in doubt"
            raise Place(path, expected).error(cause, "Delete it, or put a name on it.")
    return {number - 1: name for number, name in lines}


def _splits(settings: Mapping[str, Any], path: Path) -> tuple[dict[str, list[Path]], list[Problem]]:
    splits: dict[str, list[Path]] = {}
    problems = []
    for key, split in SPLITS.items():
        given = settings.get(key, [])
        for entry in given if isinstance(given, list) else [given]:
            found = _resolve(str(entry), settings, path)
            if found is None:
                message = f"{key} is {entry}, which does not exist."
                problems.append(Problem("warning", str(path), None, message))
            elif split != "train" and any(found in sources for sources in splits.values()):
                message = f"{key} is ignored, since {entry} is already another split."
                problems.append(Problem("warning", str(path), None, message))
            else:
                splits.setdefault(split, []).append(found)
    return splits, problems


def _resolve(entry: str, settings: Mapping[str, Any], path: Path) -> Path | None:
    """Exports keep another machine's paths, so the end of one is first sought beside the file."""
    written = Path(entry.strip().replace("\\", "/"))
    base = path.parent / os.path.expanduser(str(settings.get("path", ".")).replace("\\", "/"))
    parts = [part for part in written.parts if part not in ("..", written.anchor)]
    endings = [path.parent.joinpath(*parts[start:]) for start in range(len(parts))]
    # The bare `images` of `valid/images` would be another split's.
    if len(parts) > 1 and parts[-1].lower() == "images" and parts[-2].lower() in SPLITS:
        endings.pop()
    options = [*endings, base / written, path.parent / written]
    if not written.is_absolute() and ".." not in written.parts:
        options.insert(1, base / written)
    return next((Path(os.path.normpath(p)) for p in options if os.path.exists(p)), None)
