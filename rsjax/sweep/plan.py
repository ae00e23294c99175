"""From a config file to a sweep's jobs."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rsjax.config import Config
from rsjax.configure import Flat, Source, flat, locate, resolve, run_config_file, with_variant
from rsjax.data.readers.folders import find_folder
from rsjax.errors import UserError, suggest
from rsjax.experiment.identity import deciding
from rsjax.inference.folder import PLACE_KEYS
from rsjax.sweep.code import as_setting, is_nameless
from rsjax.sweep.folder import Cell, Manifest, Row, run_folder, slug
from rsjax.sweep.section import MOST_JOBS, Sweep, Variant, read_section, refuse_axes

AS_TRAINED = "run"
_WHICH_DATA = (
    *("data.name", "data.synthetic.", "data.holdout", "data.split_seed", "data.tuning"),
    *("data.merge_classes", "data.drop_classes"),
)
_SCORING_KEYS = ("data.", "detector.", "suppress.", "eval.")


@dataclasses.dataclass(frozen=True)
class Job:
    """One run, and every way in which the table scores it."""

    variant: str
    key: str
    cell: Cell
    base: Config
    scorings: Mapping[str, Flat]
    code_from: str | None
    """The config to open its model with, if it has code of its own."""

    @property
    def name(self) -> str:
        return f"{slug(self.variant)}/{self.cell}"

    @property
    def config(self) -> Config:
        data = self.base.data.model_copy(update={"fold": self.cell.fold})
        return self.base.model_copy(update={"seed": self.cell.seed, "data": data})

    def folder(self, workdir: Path) -> Path:
        return run_folder(workdir, self.variant, self.key, self.cell)


class Plan(NamedTuple):
    manifest: Manifest
    jobs: list[Job]


class _Resolved(NamedTuple):
    row: Row
    config: Config
    test: Flat
    has_code: bool


def plan(
    name: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    variants: Sequence[str] = (),
    folds: Sequence[int] = (),
    seeds: Sequence[int] = (),
) -> Plan:
    """Part of the file's grid is a step towards its table; other folds or seeds replace its own."""
    source, overrides = locate(name), dict(overrides or {})
    if misplaced := [key for key in overrides if key.startswith("sweep.")]:
        raise UserError(f"In place of {misplaced[0]}, use --variants, --folds or --seeds.")
    values, section = run_config_file(source)
    sweep = read_section(source, section)
    resolved = {row: _resolve(source, values, sweep, row, overrides) for row in sweep.variants}

    first = next(iter(sweep.variants))
    first_values = with_variant(source, values, sweep.variants[first].model_extra or {})
    own_folds = tuple(dict.fromkeys(sweep.folds)) or (values.get("data.fold", 1),)
    own_seeds = tuple(dict.fromkeys(sweep.seeds)) or (values.get("seed", 0),)
    folds = folds or (
        (resolved[first].config.data.fold,) if "data.fold" in overrides else own_folds
    )
    seeds = seeds or ((resolved[first].config.seed,) if "seed" in overrides else own_seeds)
    for key, axis in (("data.fold", (*folds, *own_folds)), ("seed", (*seeds, *own_seeds))):
        for extreme in (min(axis), max(axis)):
            resolve(first_values, overrides | {key: extreme})
    manifest = Manifest(
        name=source.path.stem + (f"-{source.recipe}" if source.recipe else ""),
        title=sweep.title or source.path.stem,
        rows=[each.row for each in resolved.values()],
        folds=own_folds if set(folds) <= set(own_folds) else tuple(folds),
        seeds=own_seeds if set(seeds) <= set(own_seeds) else tuple(seeds),
        figures=sweep.figures,
        by_tile=sweep.by_tile,
        published=sweep.published,
        published_folds=own_folds,
        notes=(*sweep.notes, *_changes(source, overrides)),
    )
    if (count := len(resolved) * len(manifest.folds) * len(manifest.seeds)) > MOST_JOBS:
        raise UserError(f"This sweep has {count:,} jobs, and the limit is {MOST_JOBS:,}.")

    asked = [*variants, *filter(None, [source.variant])]
    chosen = [resolved[row] for row in _chosen(list(resolved), asked)]
    has_variants = bool(section and section.get("variants"))
    runs = [_job(source, each, chosen, has_variants) for each in _first_of_each_key(chosen)]
    # Every variant comes before the next fold or seed, so that the first results can be compared.
    grid = itertools.product(seeds, folds, runs)
    return Plan(manifest, [dataclasses.replace(job, cell=Cell(f, s)) for s, f, job in grid])


def _resolve(source: Source, values: Flat, sweep: Sweep, name: str, overrides: Flat) -> _Resolved:
    variant, where = sweep.variants[name], f"{source.path}: the variant {name}"
    own, test = flat(variant.model_extra or {}), flat(variant.test)
    refuse_axes(own | test, where)
    if wrong := [key for key in test if not key.startswith(_SCORING_KEYS)]:
        raise UserError(f"{where} has {wrong[0]} under test, where only scoring can be changed.")
    test = {key: value for key, value in test.items() if key not in overrides}
    values = with_variant(source, values, own)
    unchanged = {key: v for key, v in overrides.items() if not key.startswith(_WHICH_DATA)}
    try:
        config = resolve(values, overrides)
        resolve(values, overrides | test)
        as_written = _settings(resolve(values, unchanged))
    except UserError as error:
        raise UserError(f"{where}: {error}") from None

    settings = _settings(config)
    # A run's identity leaves out paths and code, yet they may be all that sets a variant apart.
    places = {
        k: own[k] for k in PLACE_KEYS if k in own.keys() - overrides and k.startswith("data.")
    }
    places |= {"subfolder": variant.subfolder} if variant.subfolder else {}
    extras: Flat = {"fine-tuned": config.train.init_from or False}
    extras |= {"file": source.path.name} if any(map(is_nameless, settings.values())) else {}
    extras |= {"variant": name} if any(map(is_nameless, own.values())) else {}
    row = Row(
        name=name,
        key=_digest(settings | places | extras),
        scoring=_digest(test) if test else AS_TRAINED,
        data=_digest(_which_data(settings | test) | places),
        baseline=sweep.baseline_of(name),
        note=variant.note,
        as_published=_which_data(settings) == _which_data(as_written),
    )
    return _Resolved(
        row, _in_subfolder(config, variant), test, any(map(callable, settings.values()))
    )


def _settings(config: Config) -> Flat:
    """What decides the weights. Defaults are left out, so that a new key renames no run."""
    settings = deciding(flat(config.model_dump(exclude_defaults=True)))
    settings = {key: value for key, value in settings.items() if key not in ("seed", "data.fold")}
    return settings | {"detector.name": config.detector.name}


def _which_data(settings: Flat) -> Flat:
    return {key: value for key, value in settings.items() if key.startswith(_WHICH_DATA)}


def _digest(settings: Flat) -> str:
    text = json.dumps(settings, sort_keys=True, default=as_setting)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _in_subfolder(config: Config, variant: Variant) -> Config:
    root = Path(config.data.root or "").expanduser()
    if not (config.data.root and variant.subfolder and root.is_dir()):
        return config
    data = config.data.model_copy(
        update={"root": str(find_folder(root, variant.subfolder) or root)}
    )
    return config.model_copy(update={"data": data})


def _changes(source: Source, overrides: Flat) -> list[str]:
    changed = [f"{k}={v}" for k, v in deciding(overrides).items() if k not in ("seed", "data.fold")]
    changed = [f"the {source.recipe} recipe", *changed] if source.recipe else changed
    return [f"Every run has {', '.join(changed)}, from the command line."] if changed else []


def _chosen(names: list[str], asked: Sequence[str]) -> list[str]:
    """A variant answers to its name, or to its name as jobs spell it."""

    def named(word: str) -> list[str]:
        found = [word] if word in names else [name for name in names if slug(name) == slug(word)]
        if not found and "," not in word:
            raise UserError(f"The sweep has no variant {word}. {suggest(word, names)}")
        return found or [name for part in word.split(",") if part for name in named(part)]

    wanted = {name for word in asked for name in named(word)}
    return [name for name in names if name in wanted or not asked]


def _first_of_each_key(rows: list[_Resolved]) -> list[_Resolved]:
    firsts: dict[str, _Resolved] = {}
    for each in rows:
        firsts.setdefault(each.row.key, each)
    return list(firsts.values())


def _job(source: Source, first: _Resolved, rows: list[_Resolved], has_variants: bool) -> Job:
    row = first.row
    scorings = {each.row.scoring: each.test for each in rows if each.row.key == row.key}
    source = source._replace(variant=row.name if has_variants else None)
    code_from = str(source) if first.has_code else None
    return Job(row.name, row.key, Cell(1, 0), first.config, scorings, code_from)
