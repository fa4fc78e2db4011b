"""skorch's own nets, set up as tutorials do."""

from itertools import pairwise

import torch
from skorch import NeuralNetClassifier, NeuralNetRegressor

USUAL = {
    "optimizer": torch.optim.Adam,
    "lr": 0.001,
    "batch_size": 32,
    "train_split": None,
    "iterator_train__shuffle": True,
    "verbose": 0,
}


class PlainNetwork(torch.nn.Module):
    """An embedding MLP of torch's own layers. Its input has the codes before the numbers."""

    def __init__(self, n_levels, widths, n_numbers, sizes):
        super().__init__()
        nn = torch.nn
        shapes = zip(n_levels, widths, strict=True)
        self.embeddings = nn.ModuleList(nn.Embedding(n + 1, width) for n, width in shapes)
        layers = []
        for shape in pairwise([n_numbers + sum(widths), *sizes]):
            layers += [nn.Linear(*shape), nn.ReLU()]
        self.dense = nn.Sequential(*layers[:-1])

    def forward(self, X):
        vectors = [table(X[:, i].long()) for i, table in enumerate(self.embeddings)]
        return self.dense(torch.cat([*vectors, X[:, len(vectors) :]], 1))


def stock_net(module, is_classes=True, **settings):
    if is_classes:
        return NeuralNetClassifier(module, criterion=torch.nn.CrossEntropyLoss, **USUAL | settings)
    return NeuralNetRegressor(module, **USUAL | settings)
