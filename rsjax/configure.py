"""From a config file and overrides to a checked `Config`.

Later values win: the shared defaults, the family's recipe, the file, the command line.
"""

import ast
import inspect
import runpy
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
from flax.traverse_util import flatten_dict, unflatten_dict

from rsjax.config import Config, Recipe, Section
from rsjax.data.views import view_side
from rsjax.detectors.base import Detector
from rsjax.detectors.registry import family
from rsjax.errors import UserError, suggest

Flat = dict[str, Any]  # Keyed as on the command line: "data.root".

CODE = "<code>"
"""Marks, in a saved config, where a config file gave a class or a function."""

_BY_EPOCHS: Flat = {"train.steps": None, "train.least_steps": 0}
_PACKAGE = Path(__file__).parent
# A wheel holds the configs inside the package, and a checkout beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """`name` is a file or a shipped config's name, with `:RECIPE` after it if wanted."""
    return resolve(read_config_file(name), overrides)


def resolve(values: Flat, overrides: Mapping[str, Any] | None = None) -> Config:
    """An override that is a string is read as its key's type."""
    overrides = dict(overrides or {})
    if "recipe" in overrides:
        raise UserError("A recipe is picked after the config's name, as in --config FILE:fast.")
    if "detector.name" not in values | overrides:
        raise UserError("The config does not set detector.name.")
    detector = family((values | overrides)["detector.name"])
    schema = _schema(detector)
    types = _key_types(schema)
    for key in (*values, *overrides):
        if key not in types and not key.startswith("gains."):
            raise UserError(f"There is no config key {key}. {suggest(key, types)}")
    recipe = _checked_recipe(values.get("recipe", "paper"))
    typed = {key: _parse(value, types.get(key, float)) for key, value in overrides.items()}
    merged = flatten_dict(detector.defaults(recipe), sep=".")
    for layer in (values, typed):
        # Steps override epochs, but not epochs that were asked for later.
        merged |= _BY_EPOCHS | layer if "train.epochs" in layer else layer
    try:
        config = schema.model_validate(unflatten_dict(merged, sep="."))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(step for step in problem["loc"] if isinstance(step, str))
        cause = "It needs more values" if problem["type"] == "missing" else problem["msg"]
        raise UserError(f"{where}={problem['input']!r} is not valid: {cause}.") from None
    view_side(config.data)  # Checks the tiles.
    return _with_whole_groups(config)


def read_config_file(name: str | Path) -> Flat:
    path, recipe = locate(name)
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        if recipe and not inspect.signature(get_config).parameters:
            values = get_config()
        else:
            values = get_config(recipe) if recipe else get_config()
    except Exception as error:
        raise UserError(
            f"{path} must define get_config(), and running it gave {type(error).__name__}: "
            f"{error}{_line_in(path, error)}."
        ) from None
    if not hasattr(values, "keys"):
        raise UserError(f"get_config() in {path} must return a ConfigDict or a dict.")
    flat = flatten_dict(values.to_dict() if hasattr(values, "to_dict") else values, sep=".")
    return flat | {"recipe": recipe} if recipe else flat


def locate(name: str | Path) -> tuple[Path, Recipe | None]:
    """The file that a config's name stands for, and the recipe after its colon."""
    file, colon, recipe = str(name).rpartition(":")
    if not colon or not recipe.isidentifier():  # No recipe, or a Windows drive's colon.
        file, recipe = str(name), ""
    for path in (Path(file), SHIPPED / f"{file.removesuffix('.py')}.py"):
        if path.is_file():
            return path, _checked_recipe(recipe) if recipe else None
    shipped = sorted(path.stem for path in SHIPPED.glob("*.py"))
    raise UserError(f"There is no config file {file}. The shipped ones: {', '.join(shipped)}.")


def saved_form(config: Section) -> Flat:
    """The config as JSON values. Code is named and never stored, so opening it imports nothing."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return f"{CODE} {getattr(value, '__name__', 'callable')}" if callable(value) else value

    return {key: plain(value) for key, value in flatten_dict(config.model_dump(), sep=".").items()}


def _line_in(path: Path, error: Exception) -> str:
    frames = inspect.getinnerframes(error.__traceback__) if error.__traceback__ else []
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    return f" (line {lines[-1]})" if lines else ""


def _checked_recipe(recipe: str) -> Recipe:
    if recipe not in typing.get_args(Recipe):
        raise UserError(f"There is no recipe {recipe}. Use {', '.join(typing.get_args(Recipe))}.")
    return typing.cast(Recipe, recipe)


def _schema(detector: type[Detector]) -> type[Config]:
    return pydantic.create_model("Config", __base__=Config, detector=(detector.options_type, ...))


def _key_types(section: type[Section], prefix: str = "") -> dict[str, Any]:
    types: dict[str, Any] = {}
    for name, field in section.model_fields.items():
        kind = field.annotation
        if typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section):
            types |= _key_types(kind, f"{prefix}{name}.")
        else:
            types[prefix + name] = kind
    return types


def _parse(value: Any, kind: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    many = typing.get_origin(kind) is tuple
    if value == "None":
        return () if many else None
    if not isinstance(value, str) or kind in (str, str | None):
        return value
    try:
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError):
        words = (word.strip() for word in value.strip("()[]").split(","))
        return tuple(filter(None, words)) if many else value
    return (parsed,) if many and not isinstance(parsed, tuple | list) else parsed


def _with_whole_groups(config: Config) -> Config:
    train = config.train
    group = min(train.group_size, train.batch_size)
    if train.batch_size % group:
        raise UserError(
            f"train.batch_size={train.batch_size} is not a multiple of train.group_size={group}, "
            "the images that share BatchNorm statistics. Change either."
        )
    return config.model_copy(update={"train": train.model_copy(update={"group_size": group})})
