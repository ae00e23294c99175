"""Tiny data sets on disk. Readers open no image, so an empty file stands for one."""

from rsjax.config import DataConfig


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return DataConfig(root=str(root))


def names(records):
    return [record.name for record in records]


def counts(records):
    """Images, objects and difficult objects."""
    flags = [flag for record in records for flag in record.objects.difficult]
    return len(records), len(flags), sum(flags)
