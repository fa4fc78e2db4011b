"""What a skops archive must be like before skops may build anything from it.

skops checks which names a file uses, but neither how it uses them nor how much it asks for.
"""

import inspect
import json
import math
import operator
import sys
from functools import cached_property
from io import BytesIO
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np
from scipy import sparse

MAX_DEPTH = 200
# Shared and sparse arrays may take this many times the size of the file, and a little more.
MAX_EXPANSION = 100
SPARE_BYTES = 2**26
# Earlier protocols have loaders of their own, and `save` never wrote them.
_MIN_PROTOCOL = 2
# All other loaders call what they name.
_NAMING_LOADERS = ("FunctionNode", "TypeNode", "MethodNode")
_PLAIN_ARRAY = ("NdArrayNode", "numpy", np.ndarray)
_SPLINE_FIELDS = {"t", "c", "k", "extrapolate", "axis", "_delegate_to"}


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
        self.archive = archive
        self.bytes_left = n_bytes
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
        if isinstance(loader, str):
            _check_calls(value)
            if "file" in value:
                parts.append(("file", hash(self._check_file(value))))
            if loader not in _NAMING_LOADERS:
                self._check_scipy_part(value)
        digest = hash(tuple(parts))
        if identity is not None and self.digests.setdefault(identity, digest) != digest:
            raise ValueError("It gives two different objects the same id.")
        return digest

    def _check_file(self, node: dict[str, Any]) -> tuple[int, ...]:
        """Check the file that `node` points to, and return its shape if it is a dense array."""
        size = self._spend(self.archive.getinfo(node["file"]).file_size)
        with self.archive.open(node["file"]) as stream:
            if node["__loader__"] == "NdArrayNode":
                shape, dtype = _array_header(stream, size)
                named = _named(node)
                # `np.void(n)` and `np.bytes_(n)` allocate n bytes.
                if named in (np.void, np.bytes_) and dtype.type is not named:
                    raise ValueError(f"It stores {dtype} as {named.__name__}.")
                return shape
            if node["__loader__"] == "SparseMatrixNode":
                content = stream.read()
                with ZipFile(BytesIO(content)) as inner:
                    for entry in inner.infolist():
                        with inner.open(entry) as part:
                            _array_header(part, self._spend(entry.file_size))
                matrix = sparse.load_npz(BytesIO(content))
                if hasattr(matrix, "check_format"):
                    matrix.check_format(full_check=True)
        return ()

    def _check_scipy_part(self, node: dict[str, Any]) -> None:
        """Raise if a sparse matrix or a spline would lead compiled code outside its arrays."""
        kind = node["__class__"]
        if kind in ("csr_array", "csr_matrix") and node["__loader__"] != "SparseMatrixNode":
            raise ValueError(f"It builds a {kind} in a way that save does not.")
        if kind != "_BSpline":
            return
        names = set(_attribute_names(node, object))
        if not {"t", "c", "k"} <= names <= _SPLINE_FIELDS:
            raise ValueError("It builds a spline in a way that save does not.")
        fields = node["content"]["content"]
        (n_knots,) = self._shape(fields["t"])
        n_coefficients = self._shape(fields["c"])[0]
        degree = _integer(fields["k"])
        if not 0 <= degree < n_knots - degree - 1 <= n_coefficients:
            raise ValueError("A spline's knots, coefficients and degree do not fit together.")

    def _shape(self, node: dict[str, Any]) -> tuple[int, ...]:
        if (node["__loader__"], node.get("type"), _named(node)) != _PLAIN_ARRAY:
            raise ValueError(f"It holds a {node['__class__']} in place of an array.")
        return self._check_file(node)

    def _spend(self, n_bytes: int) -> int:
        self.bytes_left -= n_bytes
        if self.bytes_left < 0:
            raise ValueError("Its arrays would take far more memory than its size explains.")
        return n_bytes


def _array_header(stream: IO[bytes], n_bytes: int) -> tuple[tuple[int, ...], np.dtype]:
    """Return an array's shape and dtype, unless its header claims more than there is."""
    npy = np.lib.format
    is_first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    # An empty array takes no room, but its other axes can still be looped over.
    room = SPARE_BYTES if 0 in shape else n_bytes
    if math.prod(abs(side) or 1 for side in shape) * max(dtype.itemsize, 1) > room:
        raise ValueError(f"An array of shape {shape} is larger than what is stored of it.")
    return shape, dtype


def _integer(node: dict[str, Any]) -> int:
    if node["__loader__"] != "JsonNode":
        raise ValueError(f"It holds a {node['__class__']} in place of an integer.")
    return operator.index(json.loads(node["content"]))


def _check_calls(node: dict[str, Any]) -> None:
    """Raise if building `node` would call a function, or replace a method."""
    loader = node["__loader__"]
    named = _named(node)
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
