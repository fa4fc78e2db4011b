"""The description from which a network is built, stored and built again."""

import inspect
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class NetworkConfig:
    """A module's class and the arguments of its constructor, among which may be further configs."""

    module: type[Any]
    arguments: dict[str, Any]

    @classmethod
    def of(cls, module: type[Any], **arguments: Any) -> Self:
        """Fill in the defaults, so that a stored network depends on none of them."""
        complete = inspect.signature(module).bind(**arguments)
        complete.apply_defaults()
        return cls(module, dict(complete.arguments))

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def replace(self, **changes: Any) -> Self:
        """Return a config with these arguments changed."""
        return type(self)(self.module, self.arguments | changes)

    @property
    def sub_models(self) -> list[NetworkConfig]:
        """The networks that a mixture is made of, or this one alone."""
        lists = (value if isinstance(value, list) else [value] for value in self.arguments.values())
        return [item for items in lists for item in items if type(item) is NetworkConfig] or [self]
