"""Work spread over threads, in order."""

import collections
import concurrent.futures
import itertools
import os
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    most: int = 16,
    share: Callable[[Item], float] = lambda item: 0,
) -> Generator[Result, None, None]:
    """`map`, a few items ahead. Decoders release the interpreter; memory stays bounded.

    `share` is the part of a memory budget that an item takes. Past the budget, no more start.
    """
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:  # Nothing to overlap.
        yield from map(function, first)
        return
    items = itertools.chain(iter(first), items)
    del first  # Items may be large.
    workers = min(os.cpu_count() or 1, most)
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        shares: collections.deque[float] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            shares.append(share(item))
            while len(pending) > workers or (len(pending) > 1 and sum(shares) > 1):
                shares.popleft()
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
