"""Work on several cores in one process. Arrow, NumPy's sorts and the compiled kernels release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
_WORTH_A_THREAD = 16_384  # values in one task; below that, threads only fight over the GIL


def each(function: Callable[[T], None], items: Sequence[T], size: int) -> None:
    """Calls `function` on every item, each about `size` values of work, on as many threads as Arrow uses."""
    workers = min(pa.cpu_count(), len(items)) if size >= _WORTH_A_THREAD else 1
    if workers <= 1:
        for item in items:
            function(item)
        return
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(function, items))


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The items, each made on another thread while the one before it is used. None must not be among them."""
    if pa.cpu_count() <= 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
