"""Every config key, with its type, range and shared default. Families overlay their recipes."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
)

Recipe = Literal["paper", "fast", "cpu"]
Protocol = Literal["coco", "coco_uncapped", "superyolo", "voc07", "voc12", "dota"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=16, le=8192)]


class Section(BaseModel):
    """Immutable and hashable, so that `jax.jit` can take one as a static argument."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SyntheticConfig(Section):
    """The generated scenes of `data.name="synthetic"`."""

    train_images: PositiveInt = 512
    test_images: NonNegativeInt = 64
    size: Annotated[int, Field(ge=64, le=8192)] = 256
    objects: Annotated[int, Field(ge=1, le=20_000)] = 12
    """The most vehicles in one scene."""
    seed: NonNegativeInt = 0


class DataConfig(Section):
    name: str = "synthetic"
    root: str | None = Field(None, min_length=1)
    images: str | None = None
    """An image or a folder of them, where they are not found in `root`."""
    labels: str | None = None
    """A label file or a folder of them, where they are not found in `root`."""
    ir: str | None = None
    """A second modality: the suffix of its files' stems (`_ir`), or its folder. `none` for none."""
    layer: str | None = None
    """The layer of labels in a file that has several."""
    class_field: str | None = None
    """The attribute that holds a feature's class; by default there is one class."""
    areas: str | None = None
    """A file of polygons, or a layer of the label file, within which labelling is complete."""
    bands: tuple[int | str, ...] = ()
    """The bands to read, each a role, a number from 1, or `role:number`; by default all."""
    merge_classes: tuple[str, ...] = ()
    """Each `old:new`."""
    drop_classes: tuple[int | str, ...] = ()
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of the training images that makes a split which the set lacks."""
    split_seed: NonNegativeInt = 0
    tuning: bool = False
    """Whether to put the test split aside, and score on a validation split, cut if need be."""
    ground_resolution: PositiveFloat | None = None
    """Metres per pixel that rasters are brought to; by default the training scenes' median."""
    fit_anchors: bool = False
    """Whether a detector that has anchors fits them to the training boxes."""
    cache_gb: NonNegativeFloat = 100.0
    """The most disk that a streamed set's decoded pixels may take."""
    fold: Annotated[int, Field(ge=1, le=10)] = 1
    allow_missing: bool = False
    exclude: str | None = None
    """A text file of image names, one a line, to leave out of the score."""
    image_size: Side = 512
    """The side of the network's input."""
    oversample: Annotated[int, Field(ge=1, le=2)] = 1
    """Augment at this multiple of `image_size`, then reduce. An SR branch needs 2."""
    resize: Literal["fit", "tile"] = "fit"
    tile_size: Side | None = None
    """In the source's pixels; by default, what fills the network's input."""
    tile_overlap: NonNegativeInt | None = None
    """In the source's pixels; by default a quarter of a tile."""
    tile_scale: Annotated[float, Field(ge=1 / 16, le=16)] = 1.0
    """Network pixels per source pixel."""
    keep_empty: bool = True
    """Whether tiles with no object are trained on, and count in the score per tile."""
    synthetic: SyntheticConfig = SyntheticConfig()


class DetectorConfig(Section):
    """The keys that every family has. Each adds its own in a subclass."""

    name: Any
    """A family's name, or a `Detector` subclass of your own."""
    fused: bool = True


class AugmentConfig(Section):
    layout: Literal["mosaic", "crop"] = "mosaic"
    """Four images around a random point, or a random square window of one."""
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.5, 1.5)
    """The range of a mosaic's magnification."""
    shift: Fraction = 0.1
    """How far a mosaic moves, as a fraction of the side."""
    crop_sides: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (1.0,)
    """The sides that a crop picks from, as fractions of `data.image_size`."""
    flip: bool = True
    turns: bool = False
    rotation: Fraction = 0.0
    """The share of samples that are turned by any angle."""
    plain_ending: Fraction = 0.0
    """The last share of the run, whose samples have neither a mosaic nor such a rotation."""
    colour: Literal["hsv", "jitter", "none"] = "hsv"
    colour_strength: Fraction = 1.0
    reduce: Literal["mean", "corners"] = "mean"
    """From the oversampled image to the input: a 2×2 mean, or bilinear with aligned corners."""
    min_side: NonNegativeFloat = 2.0
    """A cut box stays if its sides exceed this, in pixels of the augmented image, ..."""
    min_visible: Fraction = 0.1
    """... more than this part of its area is left, ..."""
    max_aspect: PositiveFloat | None = 20.0
    """... and its long side is less than this times its short one."""


class TrainConfig(Section):
    epochs: PositiveInt = 40
    steps: PositiveInt | None = None
    least_steps: NonNegativeInt = 0
    """A floor under `epochs`, for a small set."""
    batch_size: PositiveInt = 16
    group_size: PositiveInt = 8
    """Images that share BatchNorm statistics and loss normalisers; at most the batch."""
    pass_size: PositiveInt | None = None
    """Images in one forward and backward pass; by default, what fits in memory."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    shard_state: bool = False
    """Whether each device holds a part of the weights and optimiser state, and not a copy."""
    checkpoint_every: PositiveInt = 500
    checkpoint_minutes: PositiveFloat = 10.0
    log_every: PositiveInt = 20
    eval_every: NonNegativeInt = 1000
    """0 scores only at the end."""
    init_from: str | None = None


class OptimizerConfig(Section):
    name: Literal["sgd", "adam", "muon"] = "muon"
    learning_rate: NonNegativeFloat = 0.005
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    nesterov: bool = True
    """For `sgd`."""
    weight_decay: NonNegativeFloat = 0.05
    """On kernels only: added to the gradient for `sgd`, decoupled for `adam` and `muon`."""
    schedule: Literal["cosine", "steps"] = "cosine"
    final_rate: Fraction = 0.01
    """Where the cosine ends, as a fraction of `learning_rate`."""
    drops: tuple[Fraction, ...] = ()
    """When `steps` divides the rate by ten, as fractions of the run."""
    warmup: Literal["none", "short", "ramp"] = "short"
    """`short`: 200 steps or a sixth of the run. `ramp`: SuperYOLO's, which also grows the batch."""
    ema: Literal["none", "short", "long"] = "short"
    """Average the weights over about 5 % of the run, or by SuperYOLO's rule."""


class SuppressConfig(Section):
    method: Literal["greedy", "gaussian", "linear"] = "greedy"
    threshold: Fraction = 0.6
    """The IoU above which `greedy` and `linear` act."""
    predict_threshold: Fraction = 0.45
    """The same for `predict`, whose user wants one box for each object."""
    merge: bool = False
    """Move each box to the weighted mean of those it suppresses, as the releases do."""
    min_score: Fraction = 0.001
    """Scoring keeps every box above this."""


class EvalConfig(Section):
    protocols: tuple[Protocol, ...] = ()
    """By default `coco`, the data set's own and the detector's own."""
    margin: Annotated[int, Field(ge=0, le=512)] = 0
    """Padding on each side of the network's input."""
    max_detections: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Per image or tile; by default sized from the training data."""
    flips: bool = False
    """Whether each view is also detected mirrored, ..."""
    turns: bool = False
    """... at every quarter turn, ..."""
    scales: Annotated[
        tuple[Annotated[float, Field(ge=0.25, le=4)], ...], Field(min_length=1, max_length=8)
    ] = (1.0,)
    """... and at each of these magnifications."""


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    recipe: Recipe = "paper"
    data: DataConfig = DataConfig()
    detector: SerializeAsAny[DetectorConfig]
    gains: dict[str, NonNegativeFloat] = {}
    """Weights of loss terms, by name, in place of the detector's own."""
    augment: AugmentConfig = AugmentConfig()
    train: TrainConfig = TrainConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    suppress: SuppressConfig = SuppressConfig()
    eval: EvalConfig = EvalConfig()
