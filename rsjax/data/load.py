"""The one way in: a reader's records, checked against their images and put into splits."""

import collections
import dataclasses
import hashlib
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rsjax.config import DataConfig, Protocol
from rsjax.data.bands import chosen, colours_first, indices
from rsjax.data.classes import relabel
from rsjax.data.exclude import listed_records
from rsjax.data.holdout import hold_out
from rsjax.data.leaks import find_leaks
from rsjax.data.readers import read_dataset
from rsjax.data.records import MOST_BANDS, Computed, Dataset, Record
from rsjax.data.scenes import Scene, make_scene, missing_file
from rsjax.data.survey import survey
from rsjax.errors import Problem, UserError
from rsjax.progress import log
from rsjax.structs import RGB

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


def load_data(config: DataConfig, scoring: str | None = None) -> Data:
    """Lists problems and raises none of them; see `require_sound`.

    `scoring` names the one split that a trained model needs: `scored` for test or else
    validation, or `all` for every image as the test split.
    """
    # A model's classes to merge and drop need not occur in every set that it is scored on.
    dataset = relabel(read_dataset(config), config, strict=scoring is None)
    if scoring == "all":
        everything = tuple(record for records in dataset.splits.values() for record in records)
        dataset = dataclasses.replace(dataset, splits={"test": everything})
    unsplit = set(dataset.splits) == {"train"} and config.holdout > 0
    needed = {None: SPLITS, "scored": SPLITS[1:], "all": SPLITS}.get(scoring, (scoring,))
    tuning = config.tuning and scoring != "all"
    cuts = ["test"] * unsplit + ["validation"] * (tuning and not dataset.splits.get("validation"))
    used = {n: dataset.splits.get(n, ()) if cuts or n in needed else () for n in SPLITS}
    splits, problems = _with_images(used, config)
    problems += dataset.problems
    for name in cuts if splits["train"].scenes else ():
        train, held, notes = hold_out(
            splits["train"].scenes, config.holdout, config.split_seed, name
        )
        splits["train"] = dataclasses.replace(splits["train"], scenes=tuple(train))
        splits[name] = Split(name, tuple(held))
        problems += notes
    if tuning:
        splits["test"] = Split("test")
    if config.exclude is not None:
        splits, notes = _without_excluded(splits, dataset, Path(config.exclude).expanduser())
        problems += notes
    if not unsplit:
        given = {name: split for name, split in splits.items() if name not in cuts}
        problems += _leak_problems(given, dataset.published)

    scenes = [scene for split in splits.values() for scene in split.scenes]
    bands, dtype = _usual_pixels(scenes, dataset, config)
    problems += _pixel_problems(scenes, bands, dtype, config)
    return Data(
        dataset.class_names,
        bands,
        dtype,
        _ground_resolution(splits["train"].scenes, config) if scoring is None else None,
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
        log.info(
            f"Notes on single files, such as clipped boxes: {count}. `rsjax check` lists them."
        )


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
) -> tuple[dict[str, Split], list[Problem]]:
    scored = [scene for name in SPLITS[1:] for scene in splits[name].scenes]
    everything = (record for records in dataset.splits.values() for record in records)
    listed = listed_records(path, [scene.record for scene in scored], everything)

    def without(split: Split) -> Split:
        kept = tuple(scene for scene in split.scenes if id(scene.record) not in listed)
        return dataclasses.replace(split, scenes=kept, excluded=len(split.scenes) - len(kept))

    notes = [
        Problem("note", scene.picture.name, None, "data.exclude leaves it out of the score.")
        for scene in scored
        if id(scene.record) in listed
    ]
    return {**splits, **{name: without(splits[name]) for name in SPLITS[1:]}}, notes


def _usual_pixels(
    scenes: Sequence[Scene], dataset: Dataset, config: DataConfig
) -> tuple[tuple[str, ...], str]:
    """The bands and the type that most images have. Grey images pass among colour ones."""
    if not scenes:
        return dataset.bands or (), "uint8"
    headers = [scene.picture.header for scene in scenes]
    layouts = collections.Counter(header.bands for header in headers)
    stored = layouts.most_common(1)[0][0]
    if stored[0] == "grey" and (coloured := RGB + stored[1:]) in layouts:
        stored = coloured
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
        if config.ground_resolution and scenes:
            raise UserError(
                "data.ground_resolution needs georeferenced rasters and data.resize=tile."
            )
        return None
    return config.ground_resolution or statistics.median_low(known)
