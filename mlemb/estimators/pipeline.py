"""A pipeline that does not hide its classifier."""

import inspect
from functools import wraps
from typing import Any, Self

from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if


def features_of(model: Any, X: Any) -> Any:
    """The rows after all steps of a pipeline but its last. Any other model takes them as given."""
    return model[:-1].transform(X) if isinstance(model, Pipeline) and len(model) > 1 else X


class ClassifierPipeline(Pipeline):
    """A ``Pipeline`` that has the methods, attributes and settings of its last step too.

    ``mlemb.load`` gives one for every saved pipeline. Whatever takes ``X``, such as
    ``expected_cost`` or ``top_k``, takes the rows that the first step does.
    """

    @available_if(lambda self: hasattr(self[-1], "predict"))
    def predict(self, X: Any, *cost: Any, **options: Any) -> Any:
        """The last step's ``predict``, with all its arguments."""
        return self[-1].predict(features_of(self, X), *cost, **options)

    def set_params(self, **settings: Any) -> Self:
        """As in any pipeline, but a setting of the last step needs no prefix."""
        own, prefix = self.get_params(), f"{self.steps[-1][0]}__"
        bare = [name for name in settings if name not in own and prefix + name in own]
        return super().set_params(**{prefix * (k in bare) + k: v for k, v in settings.items()})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "steps" not in vars(self):
            raise AttributeError(name)
        if not inspect.ismethod(found := getattr(self[-1], name)):
            return found

        @wraps(found)
        def method(*arguments: Any, **options: Any) -> Any:
            call = inspect.signature(found).bind(*arguments, **options)
            X: Any = call.arguments.get("X")
            if X is not None:
                call.arguments["X"] = features_of(self, X)
            result = found(*call.args, **call.kwargs)
            if name == "explain" and hasattr(X, "iloc") and not hasattr(call.args[0], "iloc"):
                return result.rename(dict(enumerate(X.index)), level="row")
            return self if result is self[-1] else result

        return method

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(name for name in dir(self[-1]) if name[0] != "_")})


PIPELINES = (Pipeline, ClassifierPipeline)
"""The classes that a model file can hold. Another subclass may fit and predict in its own way."""
