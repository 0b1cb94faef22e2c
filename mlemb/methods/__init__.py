"""The methods as pure functions, one module each.

Each module has a ``Config``, whose numbers are traced and whose structure is static, and

* ``prepare(config, data)``, where the method needs work on the host before it is compiled;
* ``fit(key, config, data, validation=None, *, progress=None)``, which returns a ``Model``;
* ``scores(model, ...)`` and ``predict(model, ...)``.

FaCLE, TSLE, C2AE and binary relevance also take an ``encoder`` in their config, and a fitted model
as ``fit(..., start=model)`` to go on from its weights. To train them a batch at a time, use their
``init``, ``training.update`` with their ``OBJECTIVE``, and their ``finish``.
``fit(..., objective=)`` trains on another objective.

``jax.jit(jax.vmap(fit))`` works over keys, numbers and equally padded data. A pure ``fit`` cannot
raise: ``model.report.diverged`` says whether training failed. Features are not scaled here.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
