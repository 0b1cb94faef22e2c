"""JAX's threads do not survive ``fork``, so a child that used it would hang without a word."""

import os
from functools import cache


def refuse_if_forked() -> None:
    """Call this before JAX is used for a fit or a prediction."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had already fitted or predicted, and JAX would "
            "hang in it. Load the model in each worker after the fork (gunicorn without "
            "--preload), or start the workers with multiprocessing's 'spawn'."
        )


_first_process = cache(os.getpid)
