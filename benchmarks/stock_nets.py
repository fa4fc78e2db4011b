"""skorch's own nets, set up as tutorials do."""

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


def stock_net(module, is_classes=True, **settings):
    if is_classes:
        return NeuralNetClassifier(module, criterion=torch.nn.CrossEntropyLoss, **USUAL | settings)
    return NeuralNetRegressor(module, **USUAL | settings)
