"""The networks, as ordinary torch modules. They also train in a stock skorch net."""

from sktorch_tab.nn._bilstm import BiLSTM
from sktorch_tab.nn._convnet import ConvNet
from sktorch_tab.nn._embedding_mlp import EmbeddingMLP

__all__ = ["BiLSTM", "ConvNet", "EmbeddingMLP"]
