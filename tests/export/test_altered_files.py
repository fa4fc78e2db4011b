"""Files that `save` did not write give a model or a clear error, quickly, and call nothing."""

import json
import time
import warnings
import zipfile
from copy import deepcopy
from io import BytesIO

import numpy as np
import pytest
import skops.io
import torch
from helpers import regressor
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import SplineTransformer, StandardScaler
from stored_models import FIXTURES, NUMBER, PLAIN

from sktorch_tab import load, save

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
MODELS = ["TabularRegressor", "SequenceClassifier", "ImageClassifier", "group_means", "sparse"]
CALLS = []
NAMES = ["_restore_net", "_plan", "predict", "__class__", "__reduce_ex__", "net_", "set_output"]
VALUES = [
    *(None, True, -1, 0, 3, 10**6, 10**9, 10**30, 0.5, float("nan"), float("inf"), "", "auto"),
    *([], [10**9], [[1.0, 0.0]], [4] * 5000, {}, {"array": 0}, {"array": -1}, {"dict": []}),
    *({"optimizer": [name]} for name in ("Adam", "lr_scheduler", "__builtins__")),
    *(
        {"prefix_transformed": []},
        {"Scale": []},
        {"scale": []},
        {"tuple": [1, 2]},
        {"frame": [["a", 1]]},
    ),
    *NAMES,
]


def spy(*arguments):
    CALLS.append(arguments)


ARRAYS = [
    lambda array: spy,
    lambda array: np.divide,
    lambda array: array.ravel()[:1],
    lambda array: array.T,
    lambda array: array.astype(object),
    lambda array: array.astype(str),
    lambda array: np.zeros(array.shape, complex),
    lambda array: np.ma.array(array),
    lambda array: np.zeros(array.shape, [("field", float)]),
    lambda array: np.full(array.shape, np.nan),
    lambda array: np.empty((10**12, 0)),
]


@pytest.fixture
def path(tmp_path):
    CALLS.clear()
    yield tmp_path / "model.skops"
    assert not CALLS


def parts_of(name, version=1):
    """Return a stored model's JSON and its arrays."""
    packed = skops.io.load(FIXTURES / f"v{version}/{name}.skops")["model"]
    return json.loads(packed["sktorch_tab"]), packed["arrays"]


def write(path, model, version=1):
    skops.io.dump({"sktorch_tab_format": version, "model": model}, path)


def write_parts(path, tree, arrays, version=1):
    write(path, {"sktorch_tab": json.dumps(tree), "arrays": arrays}, version)


def places(node):
    """Yield each container in a JSON tree with each of its keys, but little of a long list."""
    if isinstance(node, dict | list):
        is_long = isinstance(node, list) and not any(isinstance(x, list | dict) for x in node)
        for key in (
            list(node) if isinstance(node, dict) else range(len(node))[: 2 if is_long else 40]
        ):
            yield node, key
            yield from places(node[key])


def pairs_with(tree, name):
    """Return the last list of pairs in `tree` that has `name`."""
    return [
        node
        for node, key in places(tree)
        if isinstance(node[key], list) and node[key][:1] == [name]
    ][-1]


def entries_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_entries(path, entries, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def edit_schema(path, edit):
    entries = entries_of(path)
    schema = json.loads(entries["schema.json"])
    edit(schema["content"]["model"])
    write_entries(path, entries | {"schema.json": json.dumps(schema)})


def pick(rng, options):
    return options[rng.integers(len(options))]


def mutate(tree, rng):
    everywhere = list(places(tree))
    node, key = pick(rng, everywhere)
    match rng.integers(5):
        case 0:
            del node[key]
        case 1:
            other, other_key = pick(rng, everywhere)
            node[key] = deepcopy(other[other_key])
        case 2 if isinstance(node, list):
            node.append([pick(rng, NAMES), deepcopy(pick(rng, VALUES))])
        case _:
            node[key] = deepcopy(pick(rng, VALUES))


def predicted(path):
    """Return whether the file opened, having checked how."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        try:
            model, message = load(path, trusted=[spy]), ""
        except (ValueError, TypeError) as error:
            model, message = None, str(error)
    assert time.process_time() - start < 2
    if model is None:
        assert "not written by save" in message or "trusted" in message or "Upgrade" in message
        assert "MemoryError" not in message
        assert "allocate" not in message
        return False
    assert isinstance(model, BaseEstimator)
    assert not [name for name in vars(model) if callable(getattr(type(model), name, None))]
    return True


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_random_changes_to_the_json_and_the_arrays(name, version, path):
    load(FIXTURES / f"v1/{name}.skops")  # The first network imports much of torch.
    rng, original, opened = np.random.default_rng(0), parts_of(name, version), []
    for _ in range(80):
        tree, arrays = deepcopy(original)
        if rng.random() < 0.8:
            mutate(tree, rng)
        else:
            index = rng.integers(len(arrays))
            arrays[index] = pick(rng, ARRAYS)(np.atleast_1d(arrays[index]))
        write_parts(path, tree, arrays, version)
        opened.append(predicted(path))
    assert 0 < sum(opened) < len(opened)


def test_random_changes_to_the_schema(path):
    load(FIXTURES / "v1/Pipeline.skops")
    rng, entries, opened = np.random.default_rng(0), entries_of(FIXTURES / "v1/Pipeline.skops"), []
    for _ in range(60):
        schema = json.loads(entries["schema.json"])
        mutate(schema, rng)
        write_entries(path, entries | {"schema.json": json.dumps(schema)})
        opened.append(predicted(path))
    assert 0 < sum(opened) < len(opened)


@pytest.mark.parametrize(
    ("model", "beside", "name", "value", "message"),
    [
        ("linear", "n_iter_", "_plan", 1, "no fitted state"),
        ("linear", "n_iter_", "column_kinds_", 1, "no fitted state"),
        ("linear", "n_iter_", "best_epoch_", "many", "best_epoch must be int"),
        ("linear", "n_iter_", "n_features_in_", 10**12, "n_features_in_ must be from"),
        ("linear", "n_iter_", "_importances", {"array": 0}, "already used"),
        ("linear", "patience", "optimizer", {"optimizer": ["lr_scheduler"]}, "unknown optimizer"),
        ("linear", "patience", "optimizer", "swa_utils", "unknown optimizer"),
        ("linear", "patience", "scoring", {"Kind": []}, "parameters must be"),
        ("linear", "patience", "colour", 1, "no parameter 'colour'"),
        ("linear", "fill", "apply", 1, "Scale has no field 'apply'"),
        ("linear", "fill", "knots", ["a"], r"knots must be list\[float\]"),
        ("linear", "seed", "n_numbers", 10**10, "n_numbers asks for more"),
        ("linear", "seed", "n_members", 10**7, "asks for more"),
        ("linear", "seed", "hidden_layer_sizes", [1] * 10**5, "asks for more"),
        ("linear", "seed", "n_outputs", 2, "do not fit"),
        ("gamma", "seed", "embedding_dim", 10**10, "embedding_dim asks for more"),
        ("gamma", "seed", "gate_groups", [10**10], "asks for more"),
        ("classic", "seed", "cardinalities", [10**10], "cardinalities asks for more"),
        ("SequenceClassifier", "seed", "n_layers", 10**10, "n_layers asks for more"),
        ("SequenceClassifier", "seed", "hidden_size", 10**5, "asks for more"),
        ("ImageClassifier", "seed", "kernel_size", 10**5 + 1, "asks for more"),
    ],
)
def test_a_field_that_is_refused(model, beside, name, value, message, path):
    tree, arrays = parts_of(model)
    pairs_with(tree, beside).append([name, value])
    write_parts(path, tree, arrays)
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("model", "beside", "field", "message"),
    [
        ("linear", "views", "views", "n_numbers"),
        ("mixture", "views", "views", "n_numbers"),
        ("18_levels", "exact", "shares", "cardinalities"),
        ("TabularClassifier", "classes", "classes", "n_outputs"),
    ],
)
def test_parts_that_do_not_fit_the_network(model, beside, field, message, path):
    tree, arrays = parts_of(model, 2)
    values = dict(pairs_with(tree, beside))[field]
    if isinstance(values, list):
        values.pop()
    else:
        arrays[values["array"]] = arrays[values["array"]][:-1]
    write_parts(path, tree, arrays, 2)
    with pytest.raises(ValueError, match=f"{message} does not fit"):
        load(path)


def test_a_missing_field(path):
    tree, arrays = parts_of("linear")
    pairs_with(tree, "loss")[:] = [pair for pair in pairs_with(tree, "loss") if pair[0] != "loss"]
    write_parts(path, tree, arrays)
    with pytest.raises(ValueError, match="lacks its field 'loss'"):
        load(path)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (StandardScaler(), "__reduce_ex__"),
        (StandardScaler(), "transform"),
        (IsotonicRegression().fit([0, 1], [0, 1]), "_build_f"),
    ],
)
def test_a_replaced_method_of_scikit_learn(model, name, path):
    model.placeholder = spy
    write(path, model)

    def rename(node):
        attributes = node["content"]["content"]
        attributes[name] = attributes.pop("placeholder")

    edit_schema(path, rename)
    with pytest.raises(ValueError, match=f"replaces .*{name}"):
        load(path, trusted=[spy])


@pytest.mark.parametrize("function", [spy, accuracy_score])
@pytest.mark.parametrize("use", ["ListNode", "ConstructorFromReduceNode", "key"])
def test_a_trusted_function_is_never_called(function, use, path):
    names = {"__module__": function.__module__, "__class__": function.__name__}
    write(path, {1: 2})

    def edit(node):
        if use == "key":
            node["key_types"]["content"][0].update(names)
        else:
            content = [] if use == "ListNode" else node["key_types"]
            node.update(names, __loader__=use, content=content)

    edit_schema(path, edit)
    with pytest.raises(ValueError, match=f"would call {function.__name__}"):
        load(path, trusted=[spy])


@pytest.mark.parametrize(
    ("name", "value"),
    [("k", 10**6), ("k", -1), ("k", 1.5), ("c", np.zeros((1, 7))), ("t", [0.0]), ("__call__", 1)],
)
def test_a_spline_whose_parts_do_not_fit(name, value, path):
    step = SplineTransformer().fit(NUMBER[:, None])
    write(path, step)
    load(path)
    setattr(step.bsplines_[0]._delegate_to, name, value)
    write(path, step)
    with pytest.raises(ValueError, match=r"spline|in place of an array|as an integer"):
        load(path)


def test_a_sparse_matrix_that_points_outside_itself(path):
    step = StandardScaler()
    step.matrix = sparse.csr_matrix(np.eye(3))
    step.matrix.indices[0] = 10**6
    write(path, step)
    with pytest.raises(ValueError, match="indices must be"):
        load(path)


def test_two_objects_with_one_id(path):
    write(path, [[1, spy], [2, spy]])
    edit_schema(path, lambda node: node["content"][1].update(__id__=node["content"][0]["__id__"]))
    with pytest.raises(ValueError, match="same id"):
        load(path, trusted=[spy])


def test_an_array_that_claims_too_much(path):
    header = BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
    )
    entries = entries_of(FIXTURES / "v1/linear.skops")
    write_entries(path, entries | {min(entries): header.getvalue()})
    with pytest.raises(ValueError, match="larger than what is stored"):
        load(path)


def test_a_compressed_file(path):
    entries = entries_of(FIXTURES / "v1/linear.skops")
    entries["schema.json"] += b" " * 10**6
    write_entries(path, entries, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        load(path)


@pytest.mark.parametrize("depth", [100, 10**5])
def test_deep_json(depth, path):
    write(path, {"sktorch_tab": "[" * depth + "]" * depth, "arrays": []})
    with pytest.raises(ValueError, match=r"too deeply|recursion"):
        load(path)


def test_whatever_save_writes_still_opens(path):
    model = regressor(optimizer=torch.optim.SGD, embedding_dim=np.int64(3)).fit(PLAIN, NUMBER)
    model.set_params(patience=0, categorical_features={"shop"}).note_ = "mine"
    save(model, path)
    assert_array_equal(load(path).predict(PLAIN), model.predict(PLAIN))
    tree, arrays = parts_of("linear")
    pairs_with(tree, "n_iter_").append(["note_", "mine"])
    write_parts(path, tree, arrays)
    with pytest.warns(UserWarning, match="leaves out.*note_"):
        assert not hasattr(load(path), "note_")
