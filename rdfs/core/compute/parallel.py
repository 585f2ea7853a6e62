"""Work on several threads, in order and with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

_MAX_THREADS = 8


def parallel_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    times: int = 1,
    share_of: Callable[[T], float] = lambda _: 0,
) -> Iterator[R]:
    """`map`, a few items ahead, on `times` torch's threads. The work must release the GIL.

    Args:
        share_of: an item's share of the memory for this. Items under way stay within 1 together.
    """
    threads = min(times * torch.get_num_threads(), _MAX_THREADS)
    pending: deque[tuple[Future[R], float]] = deque()
    with ThreadPoolExecutor(threads) as executor:
        for item in items:
            share = share_of(item)
            while len(pending) > 2 * threads or (
                pending and share + sum(s for _, s in pending) > 1
            ):
                yield pending.popleft()[0].result()
            pending.append((executor.submit(function, item), share))
        while pending:
            yield pending.popleft()[0].result()
