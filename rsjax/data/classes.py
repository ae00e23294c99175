"""Merges and drops classes, as `data.merge_classes` and `data.drop_classes` ask."""

import dataclasses

import numpy as np

from rsjax.config import DataConfig
from rsjax.data.readers.folders import name_key
from rsjax.data.records import Dataset, Record
from rsjax.errors import Problem, UserError, suggest


def relabel(dataset: Dataset, config: DataConfig) -> Dataset:
    if not config.merge_classes and not config.drop_classes:
        return dataset
    old_names = dataset.class_names

    def known(name: object, key: str) -> str:
        alike = [old for old in old_names if name_key(old) == name_key(str(name))]
        if str(name) not in old_names and len(alike) != 1:
            raise UserError(
                f"{key} names {name}, which is not a class. {suggest(str(name), old_names)}"
            )
        return str(name) if str(name) in old_names else alike[0]

    renamed: dict[str, str | None] = {name: name for name in old_names}
    spellings = {name_key(name): name for name in old_names}
    for entry in config.merge_classes:
        old, _, new = (part.strip() for part in entry.rpartition(":"))
        if not old or not new:
            raise UserError(f"data.merge_classes takes old:new, as in van:car, not {entry}.")
        renamed[known(old, "data.merge_classes")] = spellings.setdefault(name_key(new), new)
    renamed |= {known(name, "data.drop_classes"): None for name in config.drop_classes}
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
