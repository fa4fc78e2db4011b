import pickle

import pytest
import torch

from sktorch_tab._layers.members import ALL, NetworkConfig
from sktorch_tab._tabular.nn.embedding_mlp import Mixture
from sktorch_tab._tabular.nn.lookup import SumTable
from sktorch_tab.nn import EmbeddingMLP

N_ROWS, N_NUMBERS, CARDINALITIES, N_TOKENS = 200, 12, [4, 30, 3, 20], 9
USUAL = {
    "n_numbers": N_NUMBERS,
    "cardinalities": CARDINALITIES,
    "n_outputs": 2,
    "n_members": 8,
    "knots": [[-1, 0, 0.5, 2], [], [-1, 1], [0.3]] * 3,
    "level_shares": [[1 / (size - 1)] * (size - 1) for size in CARDINALITIES],
    "gate_groups": list(range(N_NUMBERS + len(CARDINALITIES) + 1)),
}
RECIPES = {
    "ramps": {},
    "whitened": {"whitens": True},
    "multiplying": {"whitens": True, "multiplies": True, "hidden_layer_sizes": [48] * 3},
    "odd width": {"multiplies": True, "hidden_layer_sizes": [33]},
    "no ramps": {"knots": [[]] * N_NUMBERS},
    "linear": {"knots": None, "hidden_layer_sizes": [], "embedding_dim": [0] * 4},
    "unequal vectors": {"embedding_dim": [2, 5, 0, 3]},
    "tokens": {"n_tokens": N_TOKENS},
}


def shaken(module, inputs):
    """Level vectors start at zero and gates at one, which would hide mistakes."""
    generator = torch.Generator().manual_seed(0)
    for weights in module.parameters():
        weights.detach().add_(0.1 * torch.randn(weights.shape, generator=generator))
    for path in module.sub_models:
        path.learn_whitening(inputs["X"], torch.ones(N_ROWS).double())
    return module.eval()


def rows(share_at_lowest=0.0):
    generator = torch.Generator().manual_seed(1)
    X = torch.randn(N_ROWS, N_NUMBERS, generator=generator).round(decimals=1)
    if share_at_lowest:
        X = X.clamp(min=-1).where(torch.rand(X.shape, generator=generator) > share_at_lowest, -1)
    X[-2:] = torch.tensor([[-1e15], [1e15]]) if share_at_lowest else 0
    codes = [torch.randint(size, (N_ROWS,), generator=generator) for size in CARDINALITIES]
    return {
        "X": X,
        "codes": torch.stack(codes, 1).int(),
        "tokens": torch.randint(N_TOKENS, (N_ROWS, 3), generator=generator),
        "token_weights": torch.rand(N_ROWS, 3, generator=generator),
    }


def check_prepared(module, inputs, members=ALL, n_rows=N_ROWS):
    with torch.inference_mode():
        prepared = module.for_many_rows(members, n_rows).member_outputs(**inputs, members=members)
        torch.testing.assert_close(prepared, module.member_outputs(**inputs, members=members))


@pytest.mark.parametrize("n_rows", [10, N_ROWS], ids=["vectors multiplied", "vectors looked up"])
@pytest.mark.parametrize("members", [ALL, slice(2, 3)])
@pytest.mark.parametrize("sub_model", RECIPES)
def test_a_prepared_recipe_gives_the_plain_outputs(sub_model, members, n_rows):
    module = shaken(EmbeddingMLP(**USUAL | RECIPES[sub_model], seed=0), rows())
    check_prepared(module, rows(), members, n_rows)


@pytest.mark.parametrize("sub_model", [name for name in RECIPES if name != "linear"])
def test_skipping_zeros_gives_the_plain_outputs(sub_model, monkeypatch):
    calls, skip = [], SumTable._without_zeros
    monkeypatch.setattr(SumTable, "_without_zeros", lambda *args: calls.append(1) or skip(*args))
    module = shaken(EmbeddingMLP(**USUAL | RECIPES[sub_model], seed=0), rows())
    check_prepared(module, rows(share_at_lowest=0.9))
    assert calls


def test_a_prepared_mixture_gives_the_plain_outputs_after_its_weights_change():
    module = Mixture(
        [NetworkConfig.of(EmbeddingMLP, **USUAL | own) for own in RECIPES.values()],
        [0.0, 0.0],
        seed=0,
    )
    for _ in range(2):
        check_prepared(shaken(module, rows()), rows())


def test_a_recipe_without_numbers_is_prepared():
    module = EmbeddingMLP(**USUAL | {"n_numbers": 0, "knots": []}, seed=0)
    check_prepared(shaken(module, rows()), rows() | {"X": torch.empty(N_ROWS, 0)})


@pytest.mark.parametrize("share_at_lowest", [0.0, 0.9])
def test_an_infinite_value_spoils_only_its_own_row(share_at_lowest):
    module, inputs = EmbeddingMLP(**USUAL, seed=0), rows(share_at_lowest)
    inputs["X"][3] = torch.inf
    with torch.inference_mode():
        outputs = module.for_many_rows(ALL)(**inputs)
    assert outputs.isfinite().all(1).tolist() == [row != 3 for row in range(N_ROWS)]


@pytest.mark.parametrize("width", [4, 5])
def test_each_multiplying_unit_is_switched_from_the_other_half(width):
    dense = EmbeddingMLP(1, [], 1, hidden_layer_sizes=[width], multiplies=True).dense
    sums = torch.arange(3.0 * width).sin().view(1, width, 3)
    expected = torch.nn.functional.silu(sums) * (2 * sums.roll(width // 2, 1).sigmoid())
    assert dense.last_hidden(sums).equal(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_predicting_leaves_the_weights_alone(dtype):
    module, inputs = shaken(EmbeddingMLP(**USUAL, seed=0), rows()), rows()
    before = module.dense.first.weight.clone()
    with torch.inference_mode():
        module(inputs["X"].to(dtype), codes=inputs["codes"])
        module.for_many_rows(ALL)(**inputs)
    assert module.dense.first.weight.equal(before)


@pytest.mark.parametrize("name", ["gate", "dense.hidden.0.weight"])
def test_a_small_request_follows_changed_weights_and_leaves_nothing_in_a_pickle(name):
    module = shaken(EmbeddingMLP(**USUAL, seed=0), rows())
    X, codes, size = rows()["X"][:2].double(), rows()["codes"][:2], len(pickle.dumps(module))
    for _ in range(2):
        expected = module(X, codes=codes)
        with torch.inference_mode():
            torch.testing.assert_close(module(X, codes=codes), expected, rtol=0, atol=1e-12)
        module.get_parameter(name).data[-1, -1, -1] += 1
    assert len(pickle.dumps(module)) < 1.01 * size
