"""The one way in: a reader's records, checked against their images and put into splits."""

import collections
import dataclasses
import hashlib
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from rsjax.config import DataConfig, Protocol
from rsjax.data.bands import chosen, colours_first, indices
from rsjax.data.classes import relabel
from rsjax.data.holdout import hold_out
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.leaks import find_leaks
from rsjax.data.readers import reader
from rsjax.data.readers.rows import read_names
from rsjax.data.records import MOST_BANDS, Computed, Dataset, Record
from rsjax.data.scenes import Scene, make_scene, missing_file
from rsjax.data.survey import survey
from rsjax.errors import Problem, UserError
from rsjax.progress import log

SPLITS = ("train", "validation", "test")
_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Split:
    name: str
    scenes: tuple[Scene, ...] = ()
    missing: tuple[Record, ...] = ()
    """Listed, but with no image."""
    excluded: int = 0

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(scene.fingerprint for scene in self.scenes)).hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Data:
    class_names: tuple[str, ...]
    bands: tuple[str, ...]
    dtype: str
    ground_resolution: float | None
    splits: Mapping[str, Split]
    """All of `SPLITS`; one that the set lacks is empty."""
    protocols: tuple[Protocol, ...]
    published: bool
    problems: tuple[Problem, ...]
    objects_read: int
    """All that the label files hold for these splits, used or not."""

    @property
    def scored(self) -> Split:
        """The test split or, for a set that has none, the validation split."""
        test, validation = self.splits["test"], self.splits["validation"]
        return test if test.scenes or not validation.scenes else validation


def load_data(config: DataConfig, needed: Collection[str] = SPLITS) -> Data:
    """Lists problems and raises none of them; see `require_sound`."""
    dataset = relabel(reader(config.name).read(config), config)
    unsplit = set(dataset.splits) == {"train"} and config.holdout > 0
    used = {n: dataset.splits.get(n, ()) if unsplit or n in needed else () for n in SPLITS}
    splits, problems = _with_images(used, config)
    problems += dataset.problems
    if unsplit and splits["train"].scenes:
        train, test, notes = hold_out(splits["train"].scenes, config.holdout, config.split_seed)
        splits["train"] = dataclasses.replace(splits["train"], scenes=tuple(train))
        splits["test"] = Split("test", tuple(test))
        problems += notes
    else:
        problems += _leak_problems(splits, dataset.published)
    if config.exclude is not None:
        splits = _without_excluded(splits, dataset, Path(config.exclude).expanduser())

    scenes = [scene for split in splits.values() for scene in split.scenes]
    bands, dtype = _usual_pixels(scenes, dataset, config)
    problems += _pixel_problems(scenes, bands, dtype, config)
    return Data(
        dataset.class_names,
        bands,
        dtype,
        _ground_resolution(splits["train"].scenes, config),
        splits,
        dataset.protocols,
        dataset.published,
        tuple(problems),
        sum(len(record.objects.boxes) for records in used.values() for record in records),
    )


def require_sound(data: Data) -> None:
    """Stops at errors. Otherwise logs what concerns the whole set, and a sample of the rest."""

    def listed(problems: Sequence[Problem]) -> str:
        more = len(problems) - _SHOWN
        rest = [f"... and {more} more, which `rsjax check` lists."] if more > 0 else []
        return "\n".join([*map(str, problems[:_SHOWN]), *rest])

    if errors := [problem for problem in data.problems if problem.severity == "error"]:
        raise UserError(listed(errors))
    notes = [problem for problem in data.problems if problem.severity == "note"]
    if warnings := [problem for problem in data.problems if problem.severity == "warning"]:
        log.warning(listed(warnings))
    for note in notes:
        if not note.file:
            log.info(note.message)
    if count := sum(bool(note.file) for note in notes):
        log.info(f"`rsjax check` lists {count} notes on labels, such as clipped boxes.")


def _with_images(
    listed: Mapping[str, Sequence[Record]], config: DataConfig
) -> tuple[dict[str, Split], list[Problem]]:
    stored = (r.pixels for rs in listed.values() for r in rs if not isinstance(r.pixels, Computed))
    facts = survey([path for paths in stored for path in paths])
    splits, problems = {}, []
    for name, records in listed.items():
        scenes, missing = [], []
        for record in records:
            if missing_file(record, facts):
                missing.append(record)
                continue
            scene, found = make_scene(record, facts)
            problems += [*record.problems, *found]
            scenes += [scene] if scene else []
        splits[name] = Split(name, tuple(scenes), tuple(missing))
        if missing:
            count = f"one of {len(missing)} images missing from the {name} split of {len(records)}"
            file = str(missing_file(missing[0], facts))
            fix = "Restore them, or go on without them with --config.data.allow_missing=True."
            severity, outcome = (
                ("warning", "The result is partial.") if config.allow_missing else ("error", fix)
            )
            problems.insert(0, Problem(severity, file, None, f"{count}. {outcome}"))  # type: ignore[arg-type]
    return splits, problems


def _leak_problems(splits: Mapping[str, Split], published: bool) -> Iterator[Problem]:
    for scene, cause in find_leaks({name: split.scenes for name, split in splits.items()}):
        if published:
            yield Problem("warning", scene.picture.name, None, f"{cause}, in the published split.")
        else:
            fix = "That would flatter the score. Keep the two in one split, or remove one."
            yield Problem("error", scene.picture.name, None, f"{cause}. {fix}")


def _without_excluded(
    splits: Mapping[str, Split], dataset: Dataset, path: Path
) -> dict[str, Split]:
    def key(text: str) -> str:
        """Without folders, an image's suffix, or the leading zeros that a spreadsheet drops."""
        name = PureWindowsPath(text.casefold())
        return (name.stem if name.suffix in IMAGE_SUFFIXES else name.name).lstrip("0")

    listed = {key(line): line for line in read_names(path)}
    known = {key(record.name) for records in dataset.splits.values() for record in records}
    if unknown := [line for name, line in listed.items() if name not in known]:
        raise UserError(
            f"{path} lists {unknown[0]}, which is not an image of this data set. "
            "It should hold one image name a line."
        )

    def without(split: Split) -> Split:
        kept = tuple(scene for scene in split.scenes if key(scene.record.name) not in listed)
        return dataclasses.replace(split, scenes=kept, excluded=len(split.scenes) - len(kept))

    return {name: split if name == "train" else without(split) for name, split in splits.items()}


def _usual_pixels(
    scenes: Sequence[Scene], dataset: Dataset, config: DataConfig
) -> tuple[tuple[str, ...], str]:
    """The bands and the type that most images have. Grey images pass among colour ones."""
    if not scenes:
        return dataset.bands or (), "uint8"
    headers = [scene.picture.header for scene in scenes]
    layouts = collections.Counter(header.bands for header in headers)
    stored = max(layouts, key=lambda bands: ("grey" not in bands, layouts[bands]))
    bands = tuple(chosen(stored, config.bands)) if config.bands else dataset.bands or stored
    if not config.bands and all(len(s.facts) == 2 and s.facts[1].grey for s in scenes):
        bands = tuple(band for band in bands if not band.startswith("ir_"))
    if len(bands) > MOST_BANDS:
        raise UserError(
            f"The images have {len(bands)} bands, and a network reads at most {MOST_BANDS}. "
            "Choose some, as in --config.data.bands=red:4,green:3,blue:2,ir:8."
        )
    return colours_first(bands), statistics.mode(header.dtype for header in headers)


def _pixel_problems(
    scenes: Sequence[Scene], bands: tuple[str, ...], dtype: str, config: DataConfig
) -> Iterator[Problem]:
    for picture in (scene.picture for scene in scenes):
        try:
            indices(picture.header.bands, config.bands, bands)
        except UserError as error:
            yield Problem("error", picture.name, None, str(error))
        if picture.header.dtype != dtype:
            message = f"it has {picture.header.dtype} pixels, and most images have {dtype}."
            yield Problem("error", picture.name, None, f"{message} Convert it, or remove it.")


def _ground_resolution(scenes: Sequence[Scene], config: DataConfig) -> float | None:
    known = [size for scene in scenes if (size := scene.picture.header.ground_resolution)]
    if config.resize == "fit" or not known:
        return None
    return config.ground_resolution or statistics.median_low(known)
