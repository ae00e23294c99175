import pytest

from rsjax.configure import SHIPPED, load_config, saved_form
from rsjax.errors import UserError
from rsjax.experiment.identity import default_workdir
from rsjax.experiment.setup import declared_detector


@pytest.mark.parametrize("recipe", ["paper", "fast", "cpu"])
@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.py")))
def test_every_shipped_config_builds_under_every_recipe(name, recipe):
    config = load_config(f"{name}:{recipe}", {"data.name": "vedai"})
    assert config.recipe == recipe
    assert len(declared_detector(config).task.class_names) == 8


def test_the_papers_recipe_is_the_default():
    config = load_config("superyolo")
    assert (config.train.batch_size, config.train.group_size, config.train.epochs) == (64, 2, 300)
    assert (config.optimizer.name, config.detector.sr_decoder) == ("sgd", "edsr")


def test_overrides_take_their_keys_type():
    typed = {
        "data.root": "2024",
        "data.allow_missing": "true",
        "detector.heads": "3",
        "augment.zoom": "0.9,1.1",
        "eval.protocols": "coco,voc07",
        "optimizer.drops": "0.5",
        "gains.obj": "1e-1",
        "augment.max_aspect": "None",
    }
    config = load_config("superyolo", typed)
    assert (config.data.root, config.data.allow_missing, config.detector.heads) == ("2024", True, 3)
    assert (config.augment.zoom, config.augment.max_aspect) == ((0.9, 1.1), None)
    assert (config.eval.protocols, config.optimizer.drops) == (("coco", "voc07"), (0.5,))
    assert config.gains == {"obj": 0.1}


def test_epochs_asked_for_later_beat_a_recipes_steps():
    assert load_config("mkdnet").train.steps == 200_000
    assert load_config("mkdnet", {"train.epochs": "3"}).train.steps is None


@pytest.mark.parametrize(
    ("name", "overrides", "cause"),
    [
        ("superyolo", {"train.epoch": "3"}, "Did you mean train.epochs"),
        ("superyolo", {"train.epochs": "many"}, "train.epochs='many'"),
        ("superyolo", {"data.fold": "11"}, "data.fold=11"),
        ("superyolo", {"optimizer.learning_rate": "nan"}, "finite"),
        ("superyolo", {"train.batch_size": "5"}, "multiple of train.group_size=2"),
        ("superyolo", {"detector.name": "yolo"}, "Did you mean superyolo"),
        ("superyolo:quick", {}, "no recipe quick"),
        ("nothing.py", {}, "demo, "),
    ],
)
def test_mistakes_name_their_cause(name, overrides, cause):
    with pytest.raises(UserError, match=cause):
        load_config(name, overrides)


def test_a_broken_config_file_names_its_line(tmp_path):
    (tmp_path / "mine.py").write_text("def get_config():\n    return undefined\n")
    with pytest.raises(UserError, match=r"NameError.*line 2"):
        load_config(tmp_path / "mine.py")


def test_only_what_changes_the_result_changes_the_folder():
    def folder(overrides):
        return default_workdir("demo", load_config("demo", overrides))

    assert folder({"data.root": "x", "train.pass_size": "2", "train.log_every": "1"}) == folder({})
    assert folder({"seed": "1"}) != folder({})


def test_the_manual_names_every_key():
    manual = "".join(
        (SHIPPED.parent / "docs" / page).read_text() for page in ("config.md", "detectors.md")
    )
    keys = {key for name in ("superyolo", "mkdnet") for key in saved_form(load_config(name))}
    keys -= {"recipe", "detector.fusion"}
    assert [
        k for k in keys if f"`{k}`" not in manual and f"`{k.partition('.')[2]}`" not in manual
    ] == []
