"""The passages that the estimators' docstrings share."""

from textwrap import indent
from typing import TypeVar

T = TypeVar("T")

SHARED_DOCS = {
    "table_parameters": """\
embedding_dim : int, "half" or "auto", default="auto"
    The width of each level's vector. "half" is ceil(levels / 2). "auto" gives a column of up
    to 16 levels one flag for each, and a larger one vectors of 8.
categorical_features : list of names or positions, or a mask, default=None
    Columns to read as levels, besides those detected. This overrides every guess.
text_features : list of names or positions, or a mask, default=None
    Columns to read as free text, besides those detected.
numeric_encoding : {"auto", "standard", "none"}, default="auto"
    "auto" scales by median and quartiles, stops at the range seen in `fit`, and adds ramps
    between quantiles. "standard" scales by mean and deviation. "none" leaves numbers alone.""",
    "sequence_parameters": """\
channels : {"auto", "first", "last"}, default="auto"
    "first" reads (samples, features, steps), as aeon and sktime have it. "auto" is "last", and
    warns if the features look like steps.
hidden_size : int or "auto", default="auto"
    The units of the LSTM in each direction. "auto" is 32.
n_layers : int or "auto", default="auto"
    The layers of the LSTM. "auto" is one.
conv_channels : tuple of int or "auto", default="auto"
    The widths of the convolutions in front of it, or `()` for none. They halve long sequences.
pooling : {"auto", "mean_max", "mean", "max", "last"}, default="auto"
    How its steps are summed up. "auto" is "mean_max". "last" takes each direction's final state.
hidden_layer_sizes : tuple of int or "auto", default="auto"
    The dense layers after the pooling. "auto" is none.""",
    "training_parameters": """\
activation : {"silu", "relu", "gelu", "tanh", "logistic", "identity"}
    The default is "silu", and for images "relu".
dropout : float or "auto", default="auto"
    The share of hidden units dropped in training. For tables, "auto" follows the noise in the
    target from epoch to epoch.
optimizer : "auto" or a torch.optim class, default="auto"
    "auto" is Muon for hidden matrices and AdamW for the rest, with an input gate for tables
    and label smoothing for sequences and images. A class steps every weight and adds nothing.
learning_rate : float or "auto", default="auto"
    The peak rate. With the default optimizer it is AdamW's, and Muon runs at 20 times it.
    With a class, "auto" is that class's own default.
weight_decay : float or "auto", default="auto"
    With the default optimizer, the decoupled decay of the layers' weights, which for tables
    "auto" raises when the held-out rows show overfitting. With a class it is passed on, and
    "auto" is that class's own default.
schedule : {"auto", "cosine", "constant", None}, default="auto"
    How the rate changes. None is "constant". "auto" is "cosine", unless `callbacks` holds
    an `LRScheduler`.
average_weights : bool, default=True
    Whether to validate and keep a moving average of the weights.
batch_size : int or "auto", default="auto"
    "auto" follows the size of the data.
max_epochs : int or "auto", default="auto"
    "auto" follows the number of batches in an epoch. For tables it grows while the held-out loss
    still falls.
cv : "auto", int, splitter, list of index pairs or None, default="auto"
    Which rows are held out. Member k uses split k modulo the number of splits. For tables
    "auto" is one fold a member, or a fifth of the rows for a single member. For sequences and
    images it is a fifth if `early_stopping` or `scoring` asks for it, and otherwise none. If
    an explicit `cv` leaves rows out of all training, the members are refitted on every row.
early_stopping : bool or "auto", default="auto"
    Whether to stop when the held-out rows stop improving, and go back to the best epoch.
    "auto" does so wherever rows are held out, except for a linear model with ample rows.
scoring : str or callable, default=None
    A scikit-learn scorer to stop on, in place of the loss. It is `valid_score` in `history_`.
patience : int, default=6
    How many epochs without a gain end the training.
callbacks : list of skorch callbacks, default=None
    They run in skorch's own loop, beside ours.
device : str, default="auto"
    "auto" takes CUDA where there is one. "cuda" without a GPU warns and uses the CPU.
precision : {"auto", "bfloat16", "float32", "float64"}, default="auto"
    The number format in training. "auto" is bfloat16 where the processor has it natively, and
    otherwise float32. Predictions are made in float32 or better.
random_state : int, RandomState or None, default=None
    An integer gives the same model each time. Global generators are never used.
verbose : bool, default=False
    Whether to show a progress bar, and each epoch's losses and accuracy.""",
    "loss_parameters": """\
loss : {"squared_error", "absolute_error", "poisson", "gamma", "tweedie", "quantile"}, \
default="squared_error"
    "poisson", "gamma" and "tweedie" use a log link, so they never predict below zero.
quantile : float or list of float, default=None
    The quantile that `loss="quantile"` aims at. None is the median. With a list, which needs
    one target, `predict` has a column for each, in the order given, and they never cross.
power : float, default=None
    The power of `loss="tweedie"`, from 1 (Poisson) over 2 (gamma) to 3. None is 1.5. Below
    2, targets may be zero.""",
    "class_weight": """\
class_weight : dict or "balanced", default=None
    A weight for the rows of each class. It shifts the probabilities towards heavy classes.""",
    "attributes": """\
net_ : skorch.NeuralNet
    The trained net, kept on the CPU. Its module takes encoded rows.
history_ : DataFrame
    One row for each epoch. The losses of a regressor are those of its scaled target.
n_iter_ : int
    The number of epochs that ran.
best_epoch_ : int
    The epoch whose weights were kept.
resolved_params_ : dict
    What each parameter that can be "auto" came to. Dropout and decay are those last reached.
device_ : str
    Where the training ran.""",
    "table_attributes": """\
column_kinds_ : DataFrame
    For each column, the `kind` that it was read as and the `encoding` that it got.
feature_importances_ : ndarray of shape (n_features,)
    Each column's share of the loss that is added by shuffling columns among held-out rows.
level_vectors_ : dict of DataFrame
    For each column of levels, the learnt vector of each level, indexed by level.
n_features_in_ : int
feature_names_in_ : ndarray of str""",
}


def documented(cls: type[T]) -> type[T]:
    """Fill the shared passages into the docstring of `cls`."""
    for name, text in SHARED_DOCS.items():
        line = next((s for s in (cls.__doc__ or "").splitlines() if s.strip() == f"<{name}>"), None)
        if line and cls.__doc__:
            cls.__doc__ = cls.__doc__.replace(line, indent(text, line.removesuffix(f"<{name}>")))
    return cls
