"""Work on several cores in one process.

Arrow, NumPy's sorts and the compiled kernels release the GIL.
"""

import collections
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")
_WORTH_A_THREAD = 16_384  # values in one task; below that, threads only fight over the GIL


def each(function: Callable[[T], R], items: Sequence[T], size: int) -> list[R]:
    """`function` of every item, on as many threads as Arrow uses. Each is `size` values of work."""
    num_threads = min(pa.cpu_count(), len(items)) if size >= _WORTH_A_THREAD else 1
    if num_threads <= 1:
        return list(map(function, items))
    waiting = collections.deque(enumerate(items))
    results = {}

    def work() -> None:
        while waiting:
            try:
                number, item = waiting.popleft()
            except IndexError:  # another thread took the last
                return
            results[number] = function(item)

    num_helpers = num_threads - 1  # this thread works too
    with ThreadPoolExecutor(num_helpers) as pool:
        helpers = [pool.submit(contextvars.copy_context().run, work) for _ in range(num_helpers)]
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
        context = contextvars.copy_context()  # so that its warnings are overheard too
        step = functools.partial(next, items, None)
        coming = pool.submit(context.run, step)
        while (item := coming.result()) is not None:
            coming = pool.submit(context.run, step)
            yield item
