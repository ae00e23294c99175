"""Merges and drops classes, as `data.merge_classes` and `data.drop_classes` ask."""

import dataclasses

import numpy as np

from rsjax.config import DataConfig
from rsjax.data.readers.folders import name_key
from rsjax.data.records import Dataset, Record
from rsjax.errors import Problem, UserError, suggest


def relabel(dataset: Dataset, config: DataConfig, *, strict: bool) -> Dataset:
    """Unless `strict`, a name that is not a class is passed over."""
    if not config.merge_classes and not config.drop_classes:
        return dataset
    old_names = dataset.class_names

    def known(name: object, key: str) -> list[str]:
        exact = [old for old in old_names if old == str(name)]
        alike = exact or [old for old in old_names if name_key(old) == name_key(str(name))]
        if strict and len(alike) != 1:
            raise UserError(
                f"{key} names {name}, which is not a class. {suggest(str(name), old_names)}"
            )
        return alike

    changes: dict[str, str | None] = {}
    spellings = {name_key(name): name for name in old_names}
    for entry in config.merge_classes:
        old, _, new = (part.strip() for part in entry.rpartition(":"))
        if not old or not new:
            raise UserError(f"data.merge_classes takes old:new, as in van:car, not {entry}.")
        new = new if new in old_names else spellings.setdefault(name_key(new), new)
        changes |= dict.fromkeys(known(old, "data.merge_classes"), new)
    for name in config.drop_classes:
        changes |= dict.fromkeys(known(name, "data.drop_classes"))
    if twice := [
        new for new in changes.values() if new is not None and changes.get(new, new) != new
    ]:
        raise UserError(
            f"Classes are merged into {twice[0]}, which is itself merged or dropped. "
            "Give each class its final name, or drop it too."
        )
    renamed = {name: changes.get(name, name) for name in old_names}
    names = tuple(dict.fromkeys(name for name in renamed.values() if name is not None))
    if not names:
        raise UserError("data.drop_classes leaves no class.")
    labels = np.array(
        [-1 if new is None else names.index(new) for new in renamed.values()], np.int32
    )

    def relabelled(record: Record) -> Record:
        objects, new = record.objects, labels[record.objects.labels]
        notes = tuple(
            Problem(
                "note",
                str(record.label_file or record.name),
                None if objects.lines is None else int(objects.lines[row]),
                f"data.drop_classes leaves out this {old_names[objects.labels[row]]}.",
            )
            for row in np.flatnonzero(new < 0)
        )
        objects = objects._replace(labels=new).select(new >= 0)
        return dataclasses.replace(record, objects=objects, problems=record.problems + notes)

    splits = {name: tuple(map(relabelled, records)) for name, records in dataset.splits.items()}
    return dataclasses.replace(dataset, class_names=names, splits=splits)
