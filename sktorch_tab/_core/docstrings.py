"""The passages that the estimators' docstrings share."""

from textwrap import indent

SHARED_DOCS = {
    "table_parameters": """\
embedding_dim : int, "half" or "auto", default="auto"
    The width of each category's embedding. "half" is ceil(categories / 2). "auto" is one-hot for
    up to 16 categories, and 8 for more. Where a column has too many for embeddings, it uses count
    and target encoding alone.
categorical_features : list of names or positions, or a mask, default=None
    Columns to read as categorical, such as integer codes, besides those detected. This
    overrides every guess.
text_features : list of names or positions, or a mask, default=None
    Columns to read as free text, besides those detected.
numeric_encoding : {"auto", "standard", "none"}, default="auto"
    "auto" scales by median and quartiles, stops at the range seen in `fit`, and adds a
    piecewise-linear encoding, which `resolved_params_` calls "ramps". "standard" scales by mean
    and deviation. "none" leaves numbers alone.
cv : "auto", int, splitter, list of index pairs or None, default="auto"
    Which rows are held out, for stopping, calibration and intervals. Of the `n_members`
    networks, the kth uses split k modulo the number of splits. "auto" is one fold for each, or
    a fifth of the rows for a single one. If an explicit `cv` leaves rows out of all training,
    the networks are refitted on every row.""",
    "predictor_parameters": """\
effort : {"normal", "high"}, default="normal"
    "high" mixes more and larger designs of network, and takes several times as long.
monotonic_cst : dict or array-like, default=None
    1 or -1 for each column with which the prediction, or the probability of the second of two
    classes, may only rise or only fall, and 0 for a free one.
n_members : int, default=8
    How many networks of each design are trained side by side and averaged.
hidden_layer_sizes : tuple of int or "auto", default="auto"
    "auto" follows the size of the data. `()` gives a linear model.""",
    "sequence_parameters": """\
architecture : {"auto", "kernels", "network", "both"}, default="auto"
    The fixed kernels, the learnt network, or a weighted average of them. "auto" is the network
    if `hidden_size`, `n_layers`, `conv_channels` or `pooling` is set. Otherwise it is the
    kernels, and both where many sequences leave the kernels much to explain.
augment : bool or "auto", default="auto"
    Whether the learnt network trains on sequences that are stretched, shifted and rescaled a
    little. "auto" is False for a regressor, whose target could be a frequency or an amplitude.
channels : {"auto", "first", "last"}, default="auto"
    "first" reads (samples, features, steps), as aeon and sktime have it. "auto" is "last", and
    warns if the features look like steps.
hidden_size : int or "auto", default="auto"
    The units of the learnt network's LSTM in each direction. "auto" is 32, if there is one.
n_layers : int or "auto", default="auto"
    The layers of the LSTM. "auto" is one.
conv_channels : tuple of int or "auto", default="auto"
    The widths of the convolutions in front of it, or `()` for none. They halve long sequences.
pooling : {"auto", "mean_max", "mean", "max", "last"}, default="auto"
    How its steps are summed up. "auto" is "mean_max". "last" takes each direction's final state.
hidden_layer_sizes : tuple of int or "auto", default="auto"
    The dense layers after the pooling. "auto" is none.
cv : "auto", int, splitter, list of index pairs or None, default="auto"
    Which rows are held out, as its first split says. "auto" is a fifth if `early_stopping` or
    `scoring` asks for it. With none held out, the kernels get calibration and intervals by
    leaving each sequence out in turn, but the learnt network alone gets neither. After an
    explicit `cv`, the model is refitted on every row.""",
    "training_parameters": """\
activation : {"silu", "relu", "gelu", "tanh", "logistic", "identity"}
    The default is "silu", and for images "relu".
dropout : float or "auto", default="auto"
    The share of hidden units dropped in training. For tables, "auto" follows the noise in the
    target from epoch to epoch. For sequences it is 0.2, and for images 0.
optimizer : "auto" or a torch.optim class, default="auto"
    "auto" is AdamW, with the orthogonalised updates of Muon for the hidden layers' matrices.
    For tables it also learns to shut out useless columns, and for sequences and images it
    smooths the labels. A class steps every weight and adds nothing.
learning_rate : float or "auto", default="auto"
    The peak rate. With the default optimizer it is AdamW's, and the hidden matrices take 20
    times as much. "auto" is then at most 0.01, or 0.05 for a linear model: far below the rates
    of gradient boosting. With a class, "auto" is that class's own default.
weight_decay : float or "auto", default="auto"
    With the default optimizer, the decoupled decay of the layers' weights, which for tables
    "auto" raises when the held-out rows show overfitting. With a class it is passed on, and
    "auto" is that class's own default.
schedule : {"auto", "cosine", "constant", None}, default="auto"
    How the learning rate changes. None is "constant". "auto" is "cosine", unless `callbacks` holds
    an `LRScheduler`.
average_weights : bool, default=True
    Whether to validate and keep a moving average of the weights.
batch_size : int or "auto", default="auto"
    "auto" follows the size of the data.
max_epochs : int or "auto", default="auto"
    "auto" follows the number of batches in an epoch. For tables it grows while the held-out loss
    still falls, so `n_iter_` may exceed the first estimate in `resolved_params_`.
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
    otherwise float32. Predictions are made in float32 or better, except that on CUDA convolutions
    and LSTMs follow torch's setting for TF32.
random_state : int, RandomState or None, default=None
    An integer gives the same model each time on one CPU with the same number of threads. On CUDA
    the order of sums varies, so models differ slightly. Global generators are never used.
verbose : bool, default=False
    Whether to show a progress bar, and each epoch's losses and accuracy.""",
    "loss_parameters": """\
loss : {"squared_error", "absolute_error", "poisson", "gamma", "tweedie", "quantile"}, \
default="squared_error"
    "poisson", "gamma" and "tweedie" model the mean's logarithm, so they never predict below zero.
quantile : float or list of float, default=None
    The quantile that `loss="quantile"` aims at. None is the median. With a list, which needs
    one target, `predict` has a column for each, in the order given, and they never cross.
power : float, default=None
    The power of `loss="tweedie"`, from 1 (Poisson) over 2 (gamma) to 3. None is 1.5. Below
    2, targets may be zero.
non_negative : bool or "auto", default="auto"
    Whether predictions and bounds stop at zero. "auto" does so for each target that has never
    been negative, except in a table's plain linear model.""",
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
    For each categorical column, the learnt embedding of each category, indexed by category.
n_features_in_ : int
feature_names_in_ : ndarray of str""",
}


def documented[T](cls: type[T]) -> type[T]:
    """Fill the shared passages into the docstring of `cls`."""
    for name, text in SHARED_DOCS.items():
        line = next((s for s in (cls.__doc__ or "").splitlines() if s.strip() == f"<{name}>"), None)
        if line and cls.__doc__:
            cls.__doc__ = cls.__doc__.replace(line, indent(text, line.removesuffix(f"<{name}>")))
    return cls
