import numpy as np
import pandas as pd
import pytest
import torch
from category_encoders import BinaryEncoder, CountEncoder
from helpers import image_classifier, sequence_classifier, two_classes
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder, StandardScaler
from skorch import NeuralNetClassifier

from sktorch_tab import ColorNormalizer, Log10Scaler, RareLevelLumper
from sktorch_tab.datasets import make_stars
from sktorch_tab.nn import BiLSTM, ConvNet, EmbeddingMLP

STOCK = {
    "criterion": torch.nn.CrossEntropyLoss,
    "optimizer": torch.optim.Adam,
    "lr": 0.02,
    "train_split": None,
    "verbose": 0,
}


def test_half_size_embeddings():
    module = EmbeddingMLP(2, [7, 8], 3, embedding_dim="half")
    assert [table.shape[::2] for table in module.embeddings.vectors().values()] == [(7, 3), (8, 4)]
    assert module.dense.first.weight.shape[2] == 2 + 3 + 4


@pytest.mark.parametrize("n_members", [1, 3])
def test_a_code_picks_its_vector(n_members):
    embeddings = EmbeddingMLP(0, [3, 8], 2, embedding_dim="half", n_members=n_members).embeddings
    embeddings.weight.detach().view(-1).copy_(torch.arange(embeddings.weight.numel()))
    codes = torch.tensor([[0, 2, 1, 2], [7, 0, 3, 3]])
    vectors = [table[codes[column]] for column, table in embeddings.vectors().items()]
    assert torch.equal(embeddings(codes), torch.cat(vectors, 2).permute(1, 2, 0))


def test_the_output_is_the_mean_of_the_members_logits():
    module, X = EmbeddingMLP(2, [], 3, n_members=4, seed=0), torch.ones(5, 2)
    each = [module.member_outputs(X, members=slice(k, k + 1))[0].T for k in range(4)]
    torch.testing.assert_close(module(X), sum(each) / 4)
    assert not each[0].equal(each[1])


def test_dropout_drops_its_share_in_training_only():
    dropout, ones = EmbeddingMLP(1, [], 1, dropout=0.25, seed=0).dense.dropout, torch.ones(100, 100)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert not first.equal(second)
    assert dropout.eval()(ones).equal(ones)


@pytest.mark.slow
def test_a_column_transformer_before_a_stock_net():
    X, y = make_stars(return_X_y=True, random_state=0)
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    colors = make_pipeline(
        ColorNormalizer(), RareLevelLumper(), codes, FunctionTransformer(lambda code: code + 1)
    )
    preprocess = ColumnTransformer(
        [
            ("color", colors, ["Color"]),
            ("spectrum", CountEncoder(normalize=True), ["Spectral_Class"]),
            ("numbers", make_pipeline(Log10Scaler(), StandardScaler()), ["Temperature", "L", "R"]),
        ]
    )
    net = NeuralNetClassifier(
        EmbeddingMLP,
        module__n_numbers=4,
        module__cardinalities=[9],
        module__n_outputs=6,
        module__seed=0,
        max_epochs=30,
        **STOCK,
    )
    pipeline = Pipeline(
        [("preprocess", preprocess), ("float32", FunctionTransformer(np.float32)), ("net", net)]
    )
    grid = [{}, {"preprocess__spectrum": [BinaryEncoder()], "net__module__n_numbers": [6]}]
    results = pd.DataFrame(
        GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y).cv_results_
    )
    assert results["mean_test_score"].min() > 0.9


@pytest.mark.parametrize(
    ("make", "module"),
    [
        (sequence_classifier, BiLSTM(2, 2, conv_channels=(4,), seed=0)),
        (image_classifier, ConvNet((1, 8, 8), 2, conv_channels=(4,), seed=0)),
    ],
)
def test_the_other_modules_train_in_a_stock_net(make, module):
    X, y = two_classes(make)
    X = np.float32(X if make is sequence_classifier else X[:, None])
    assert NeuralNetClassifier(module, max_epochs=30, **STOCK).fit(X, y).score(X, y) > 0.95


def test_the_lstm_is_torchs_bidirectional_one():
    module = BiLSTM(2, 3, hidden_size=4, n_layers=2, pooling="last", seed=0).eval()
    reference = torch.nn.LSTM(2, 4, 2, batch_first=True, bidirectional=True)
    reference.load_state_dict(
        {
            name.replace("l0", f"l{depth}") + suffix: weight
            for layers, suffix in [(module.ahead, ""), (module.back, "_reverse")]
            for depth, layer in enumerate(layers)
            for name, weight in layer.state_dict().items()
        }
    )
    X = torch.linspace(-1, 1, 14).view(1, 7, 2)
    finals = reference(X)[1][0][-2:].flatten()
    padded = torch.cat([X, torch.full((1, 5, 2), torch.nan)], 1)
    torch.testing.assert_close(module(padded), module.dense(finals[None, :, None])[0].T)


def test_padding_does_not_reach_the_batch_statistics():
    X = torch.linspace(-1, 1, 60).view(3, 10, 2).sin()
    X[0, 6:] = torch.nan
    padded = torch.cat([X, torch.full((3, 9, 2), torch.nan)], 1)
    padded[1, 3, 0] = X[1, 3, 0] = torch.nan
    module = BiLSTM(2, 3, conv_channels=(4, 4), n_halvings=1, seed=0).train()
    torch.testing.assert_close(module(padded), module(X))


@pytest.mark.parametrize("n_members", [1, 3])
def test_looking_ramps_up_is_multiplying_them(n_members):
    knots = [[-1, 0, 0.5, 2], [], [0, 1], [0.3]]
    module = EmbeddingMLP(4, [30], 2, knots=knots, n_members=n_members, seed=0).eval()
    X = torch.cat(
        [torch.ones(600, 1), 3 * torch.arange(2400.0).view(600, 4).sin().round(decimals=1)], 1
    )
    with torch.inference_mode():
        looked_up = module.for_many_rows(slice(None)).first_layer(X)
    torch.testing.assert_close(looked_up, module.first_layer(X))
