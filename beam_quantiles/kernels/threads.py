"""Work on several cores in one process.

Arrow, NumPy's sorts and the compiled kernels release the GIL.
"""

import collections
import contextvars
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")
_WORTH_A_THREAD = 16_384  # values in one task; below that, threads only fight over the GIL


def each(function: Callable[[T], R], items: Sequence[T], size: int) -> list[R]:
    """`function` of every item, each about `size` values of work,
    on as many threads as Arrow uses.
    """
    workers = min(pa.cpu_count(), len(items)) if size >= _WORTH_A_THREAD else 1
    if workers <= 1:
        return list(map(function, items))
    waiting, results = collections.deque(enumerate(items)), {}

    def work() -> None:
        while waiting:
            try:
                number, item = waiting.popleft()
            except IndexError:  # another thread took the last
                return
            results[number] = function(item)

    with ThreadPoolExecutor(workers - 1) as pool:
        helpers = [pool.submit(contextvars.copy_context().run, work) for _ in range(workers - 1)]
        work()
    for helper in helpers:
        helper.result()
    return [results[number] for number in range(len(items))]


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The items, each made on another thread while the one before it is used.

    None must not be among them.
    """
    if pa.cpu_count() <= 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        context, step = contextvars.copy_context(), lambda: next(items, None)
        coming = pool.submit(context.run, step)
        while (item := coming.result()) is not None:
            coming = pool.submit(context.run, step)
            yield item
