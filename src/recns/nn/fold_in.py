"""Fold-in: the table from which a history gets an embedding without training."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from recns.config.encoders import AnyEncoder, LightGCN
from recns.data.interactions import InteractionMatrix
from recns.io.archive import Arrays, strip_prefix
from recns.kernels import Floats, Ints

CONTEXT_LENGTH = 10
"""How many of a person's latest items predict their next."""
MAX_SAMPLED_USERS = 30_000
HISTORY_SHRINKAGE = 4
PENALTIES = np.logspace(2, -4, 13)
FREEDOM_PENALTY = 2
"""Each degree of freedom counts double: a new history is less like the old than they are alike."""


def build_embeddings(
    matrix: InteractionMatrix, encoder: AnyEncoder, trained: Arrays
) -> tuple[Floats, Floats, Floats, Arrays]:
    """Return a run's user, item and fold-in tables and its parameters, indexed like the log.

    A history's embedding is a sum of its n items' fold-in rows, whose weights add up to sqrt(n).
    """
    users = trained["users"]
    items = trained["items"]
    parameters = strip_prefix(trained, "parameters/")
    table, is_active = parameters.pop("table"), (matrix.user_degrees > 0)[:, None]
    if isinstance(encoder, LightGCN) and not encoder.layer_zero:
        fold_in = _propagate_items(matrix, table, encoder.layers)
    else:
        fold_in = _regress_items(matrix, users, items)
    _shrink_rare_items(matrix, fold_in)
    scatter, (user_rows, item_rows) = matrix.scatter_item_rows, np.split(table, [len(users)])
    parameters |= {"users": user_rows * is_active, "items": scatter(item_rows)}
    return users * is_active, scatter(items), scatter(fold_in), parameters


def _normalize_clicks(matrix: InteractionMatrix, item_power: float) -> csr_array:
    left = diags_array(matrix.user_degrees.clip(min=1).astype(np.float32) ** -0.5)
    return left @ matrix.clicks @ diags_array(matrix.item_degrees.astype(np.float32) ** item_power)


def _sample_users(matrix: InteractionMatrix) -> Ints:
    active = np.flatnonzero(matrix.user_degrees)
    return active[:: -(-len(active) // MAX_SAMPLED_USERS)]


def _shrink_rare_items(matrix: InteractionMatrix, rows: Floats) -> None:
    """row(i) *= n / (n + 4) for an item with n users, then all are rescaled to keep the norms.

    A rare item's row was fitted to its few users, and says less about anyone else.
    """
    histories, degrees = _normalize_clicks(matrix, 0)[_sample_users(matrix)], matrix.item_degrees
    before = np.linalg.norm(histories @ rows)
    rows *= (degrees / (degrees + HISTORY_SHRINKAGE))[:, None]
    rows *= before / (np.linalg.norm(histories @ rows) + 1e-20)


def _propagate_items(matrix: InteractionMatrix, table: Floats, layers: int) -> Floats:
    """Without layer 0, LightGCN's user is exactly such a sum, of

    row(i) = the mean over l = 0 .. L - 1 of (A^l E)_i, over the root of i's clicks.
    """
    graph, (users, items) = _normalize_clicks(matrix, -0.5), np.split(table, [matrix.n_users])
    sums = items.copy()
    for remaining in reversed(range(layers - 1)):
        users, items = graph @ items if remaining else users, graph.T @ users
        sums += items
    return sums / (layers * np.sqrt(matrix.item_degrees, dtype=np.float32)[:, None])


def _regress_items(matrix: InteractionMatrix, users: Floats, items: Floats) -> Floats:
    """For any other encoder, row(i) = e_i @ (W_0 + W_1 / the root of i's clicks).

    The matrices are the ridge regression of the trained users' vectors on their own histories.
    """
    sample = _sample_users(matrix)
    rows = [items, items / np.sqrt(matrix.item_degrees, dtype=np.float32)[:, None]]
    histories = _normalize_clicks(matrix, 0)[sample]
    sums = [histories @ part for part in rows]
    scales = [np.sqrt(np.square(part, dtype=float).mean()) + 1e-10 for part in sums]
    inputs = np.hstack([part / scale for part, scale in zip(sums, scales, strict=True)], dtype="f8")
    weights = _fit_ridge(inputs, users[sample].astype(float))
    weights /= np.repeat(scales, items.shape[1])[:, None]
    return np.hstack(rows) @ weights.astype(np.float32)


def _fit_ridge(inputs: Floats, outputs: Floats) -> Floats:
    """Ridge regression with the penalty that generalised cross-validation prefers."""
    spectrum, axes = np.linalg.eigh(inputs.T @ inputs)
    projected = axes.T @ (inputs.T @ outputs)
    penalties = len(inputs) * PENALTIES[:, None]
    inverses = 1 / (spectrum + penalties)
    explained = (inverses * (2 - spectrum * inverses)) @ np.square(projected).sum(axis=1)
    freedom = len(inputs) - FREEDOM_PENALTY * (spectrum * inverses).sum(axis=1)
    errors = (np.square(outputs).sum() - explained) / freedom.clip(min=1e-9) ** 2
    return axes @ (inverses[errors.argmin(), :, None] * projected)
