"""Everything needed to continue a run, through orbax."""

from pathlib import Path
from typing import TypeVar

import orbax.checkpoint as ocp

from rsjax.errors import UserError

State = TypeVar("State")


def open_checkpoints(folder: Path) -> ocp.CheckpointManager:
    """Saves are asynchronous and atomic. Close the manager to wait for the last."""
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    return ocp.CheckpointManager(folder.absolute(), options=options)


def save(manager: ocp.CheckpointManager, step: int, state: object) -> None:
    manager.save(step, args=ocp.args.StandardSave(state))


def restore(manager: ocp.CheckpointManager, like: State) -> State:
    """The latest state, with the shapes and sharding of `like`."""
    step = manager.latest_step()
    try:
        return manager.restore(step, args=ocp.args.StandardRestore(like))
    except Exception as error:  # orbax raises the base class for unreadable arrays.
        raise UserError(
            f"Cannot restore {manager.directory / str(step)}: {str(error).splitlines()[0][:300]}\n"
            "Move that folder away to continue from the checkpoint before it."
        ) from None
