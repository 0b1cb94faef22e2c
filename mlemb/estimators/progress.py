"""A fit's progress bar."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_AUTO_DELAY = 3


@contextmanager
def bar(title: str, verbose: bool | str) -> Iterator[Callable[..., None] | None]:
    """A bar on standard error: at once if ``verbose``, and for ``"auto"`` after some seconds.

    It gives a function of the work done, all work, and perhaps the name of the present stage. Its
    clock runs on between two calls, and it is full only when the block has ended.
    """
    if not verbose:
        yield None
        return
    delay, ended = _AUTO_DELAY * (verbose == "auto"), threading.Event()
    form = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(None, title, 100, leave=not delay, delay=delay, miniters=0, bar_format=form) as it:

        def show(done: float, total: float, stage: str = "") -> None:
            it.set_postfix_str(stage if total else f"step {done}", refresh=False)
            it.update(min(99 * done / total, 99) - it.n if total else 0)

        def tick() -> None:
            while not ended.wait(1):
                it.update(0)

        (clock := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield show
        finally:
            ended.set()
            clock.join()
        it.set_postfix_str("", refresh=False)
        it.update(100 - it.n)
