"""Tiny data sets on disk. Readers open no image, so an empty file stands for one."""

import re

from rsjax.config import DataConfig


def write(root, files, **settings):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return DataConfig(root=str(root), **settings)


def names(records):
    return [record.name for record in records]


def problems(dataset, severity="error"):
    """The data set's and its records', as text."""
    records = [record for split in dataset.splits.values() for record in split]
    found = [*dataset.problems, *(problem for record in records for problem in record.problems)]
    return [str(problem) for problem in found if problem.severity == severity]


def assert_one(dataset, pattern, severity="error"):
    (message,) = problems(dataset, severity)
    assert re.search(pattern, message), message


def split_names(dataset):
    return {split: names(records) for split, records in dataset.splits.items()}


def counts(records):
    """Images, objects and difficult objects."""
    flags = [flag for record in records for flag in record.objects.difficult]
    return len(records), len(flags), sum(flags)
