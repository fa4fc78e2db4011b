"""What a skops archive must be like before skops may build anything from it.

skops checks which names a file uses, but neither how it uses them nor how much it asks for.
"""

import inspect
import json
import math
import sys
from functools import cached_property
from io import BytesIO
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np

MAX_DEPTH = 200
# Shared and sparse arrays may take this many times the size of the file, and a little more.
MAX_EXPANSION, SPARE_BYTES = 100, 2**26
# Earlier protocols have loaders of their own, and `save` never wrote them.
_MIN_PROTOCOL = 2
# All other loaders call what they name.
_NAMING_LOADERS = ("FunctionNode", "TypeNode", "MethodNode")


def check_archive(content: bytes) -> None:
    """Raise if opening `content` would call what it chooses, or take far more than its size."""
    with ZipFile(BytesIO(content)) as archive:
        entries = archive.infolist()
        is_compressed = any(entry.compress_type != ZIP_STORED for entry in entries)
        if is_compressed or sum(entry.file_size for entry in entries) > len(content):
            raise ValueError("Its entries are compressed or overlap.")
        schema = json.loads(archive.read("schema.json"))
        if schema["protocol"] < _MIN_PROTOCOL:
            raise ValueError("It uses an old protocol of skops.")
        _Audit(archive, MAX_EXPANSION * len(content) + SPARE_BYTES).visit(schema)


class _Audit:
    """One walk over the schema."""

    def __init__(self, archive: ZipFile, n_bytes: int) -> None:
        self.archive, self.bytes_left = archive, n_bytes
        self.digests: dict[Any, int] = {}

    def visit(self, value: Any, depth: int = 0) -> int:
        """Check `value` and all inside it, and return a digest of what it says."""
        if depth > MAX_DEPTH:
            raise ValueError("It is nested too deeply.")
        if isinstance(value, list):
            return hash(tuple(self.visit(item, depth + 1) for item in value))
        if not isinstance(value, dict):
            return hash(repr(value))
        # skops takes anything with a known id for that node, whatever else it holds.
        identity = None if isinstance(value.get("__id__"), dict) else value.get("__id__")
        loader = value.get("__loader__")
        if loader == "CachedNode":
            raise ValueError("It refers to an object that it does not write out.")
        varying = ("__id__", "file") if isinstance(loader, str) else ()
        parts = [
            (key, self.visit(item, depth + 1)) for key, item in value.items() if key not in varying
        ]
        digest = hash(tuple(parts))
        if identity is not None and self.digests.setdefault(identity, digest) != digest:
            raise ValueError("It gives two different objects the same id.")
        if isinstance(loader, str):
            _check_calls(value)
            if "file" in value:
                self._check_file(value)
        return digest

    def _check_file(self, node: dict[str, Any]) -> None:
        size = self._spend(self.archive.getinfo(node["file"]).file_size)
        with self.archive.open(node["file"]) as stream:
            if node["__loader__"] == "NdArrayNode":
                dtype, named = _array_dtype(stream, size), _named(node)
                # `np.void(n)` and `np.bytes_(n)` allocate n bytes.
                if named in (np.void, np.bytes_) and dtype.type is not named:
                    raise ValueError(f"It stores {dtype} as {named.__name__}.")
            elif node["__loader__"] == "SparseMatrixNode":
                with ZipFile(BytesIO(stream.read())) as inner:
                    for entry in inner.infolist():
                        with inner.open(entry) as part:
                            _array_dtype(part, self._spend(entry.file_size))

    def _spend(self, n_bytes: int) -> int:
        self.bytes_left -= n_bytes
        if self.bytes_left < 0:
            raise ValueError("Its arrays would take far more memory than its size explains.")
        return n_bytes


def _array_dtype(stream: IO[bytes], n_bytes: int) -> np.dtype:
    """Return the dtype in an array's header, unless the header claims more than there is."""
    npy = np.lib.format
    is_first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    # An empty array takes no room, but its other axes can still be looped over.
    room = SPARE_BYTES if 0 in shape else n_bytes
    if math.prod(abs(side) or 1 for side in shape) * max(dtype.itemsize, 1) > room:
        raise ValueError(f"An array of shape {shape} is larger than what is stored of it.")
    return dtype


def _check_calls(node: dict[str, Any]) -> None:
    """Raise if building `node` would call a function, or replace a method."""
    loader, named = node["__loader__"], _named(node)
    if loader not in _NAMING_LOADERS and named is not None and not isinstance(named, type):
        raise ValueError(f"It would call {node['__class__']}.")
    if loader == "DictNode":
        if node["key_types"]["__loader__"] != "ListNode":
            raise ValueError("The types of a dict's keys are no list.")
        for key_type in node["key_types"]["content"]:
            is_class = isinstance(_named(key_type), type | None)
            if key_type["__loader__"] != "TypeNode" or not is_class:
                raise ValueError(f"It would call {key_type['__class__']} on a dict's key.")
    if loader not in _NAMING_LOADERS and node["__module__"].startswith("sklearn."):
        for name in _attribute_names(node, named):
            if name.startswith("__") or _is_method(named, name):
                raise ValueError(f"It replaces {node['__class__']}.{name}.")


def _attribute_names(node: dict[str, Any], kind: Any) -> list[str]:
    """Return the attributes that a scikit-learn object gets. Raise if they are hidden."""
    is_compiled = not inspect.isfunction(inspect.getattr_static(kind, "__init__", None))
    if node["__loader__"] != "ObjectNode":
        if is_compiled or issubclass(kind, dict):
            return []
        raise ValueError(f"It builds a {node['__class__']} in a way that save does not.")
    state = node.get("content")
    if state is None or (state["__loader__"], state["content"]) == ("JsonNode", "null"):
        return []
    if state["__loader__"] == "TupleNode" and is_compiled and hasattr(kind, "__setstate__"):
        return []
    if state["__loader__"] != "DictNode" or any(
        _named(key_type) is not str for key_type in state["key_types"]["content"]
    ):
        raise ValueError(f"The attributes of a {node['__class__']} are not stored by name.")
    return list(state["content"])


def _is_method(owner: Any, name: str) -> bool:
    attribute = inspect.getattr_static(owner, name, None)
    return hasattr(attribute, "__get__") and not isinstance(attribute, property | cached_property)


def _named(node: dict[str, Any]) -> Any:
    """Return what `node` names, or None if that would take an import."""
    return getattr(sys.modules.get(node["__module__"]), "__dict__", {}).get(node["__class__"])
