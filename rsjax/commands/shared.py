"""Flags and start-up that commands share.

A command imports the rest of the package inside `run`, so that `--help` does not wait for JAX.
"""

import argparse


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="C[:RECIPE]",
        help="a config file or a shipped config's name; the recipes are paper, fast and cpu",
    )
    _accept_overrides(parser)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a run folder or a model folder")
    parser.add_argument("--config", help="the config file of a model that has code of its own")
    _accept_overrides(parser)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def start_jax() -> None:
    import jax

    from rsjax.runtime.process import cache_compilations, keep_freed_memory

    keep_freed_memory()
    cache_compilations()
    # A CPU has nothing to overlap with, and the progress bar would run ahead of the work.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _accept_overrides(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--config.KEY=VALUE overrides any key, as in --config.data.root=DIR."
    parser.set_defaults(overrides={})
