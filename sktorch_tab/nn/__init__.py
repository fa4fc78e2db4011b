"""The networks, as ordinary torch modules. They also train in a stock skorch net."""

from sktorch_tab._image.nn.convnet import ConvNet
from sktorch_tab._sequence.nn.bilstm import BiLSTM
from sktorch_tab._tabular.nn.embedding_mlp import EmbeddingMLP

__all__ = ["BiLSTM", "ConvNet", "EmbeddingMLP"]
