"""Cache the weights in the kernels' layout once per prediction, instead of converting them per pillar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

from torch import nn

Constants = dict[nn.Module, Any]
Layer = TypeVar("Layer", bound=nn.Module)
Value = TypeVar("Value")

_cache: ContextVar[Constants | None] = ContextVar("constants", default=None)


@contextmanager
def cache_constants(constants: Constants) -> Iterator[None]:
    """In this thread, keep each layer's constant in `constants`. The weights must not change meanwhile."""
    token = _cache.set(constants)
    try:
        yield
    finally:
        _cache.reset(token)


def constant(method: Callable[[Layer], Value]) -> Callable[[Layer], Value]:
    """Marks the one method of a layer that depends on its weights alone."""

    @wraps(method)
    def get_cached(layer: Layer) -> Value:
        cache = _cache.get()
        if cache is None:
            return method(layer)
        if layer not in cache:
            cache[layer] = method(layer)
        return cache[layer]

    return get_cached
