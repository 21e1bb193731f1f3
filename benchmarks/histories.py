"""On Gowalla: users scored by history alone, against models that were trained on them.

Two tenths of the users are each left out of one model. For each tenth, the other's model has
learned them from a log of the same size, and the whole model from a larger one.
"""

import numpy as np
from common import get_split_paths, parse_arguments, print_row

import recns


def group_items_by_user(events):
    return events.to_frame().groupby("user_id")["item_id"].agg(list)


if __name__ == "__main__":
    train, test = map(recns.read, get_split_paths(parse_arguments(__doc__, ())[0], "gowalla"))
    folds = np.random.default_rng(0).integers(10, size=len(train.user_ids))
    histories, expected = group_items_by_user(train), group_items_by_user(test).map(set)
    full_model = recns.fit(train, progress=False)
    models = [
        recns.fit(
            train.select_compact(folds[train.users] != fold),
            valid=None,
            progress=False,
            **dict(full_model.settings),
        )
        for fold in (0, 1)
    ]

    def compute_recall(models, by_history):
        """Of the first tenth in the first model, and the second in the second."""
        recalls = []
        for fold, model in enumerate(models):
            for user in train.user_ids.raw[folds == fold]:
                request = {"history": histories[user]} if by_history else {"users": user}
                recommended = set(model.recommend(**request, k=20)["item_id"])
                recalls.append(len(expected[user] & recommended) / len(expected[user]))
        return np.mean(recalls)

    print_row("", "by history", "learned, same size", "ratio", "learned, whole log", "ratio")
    for name, transform in (
        ("default", lambda model: model),
        ("embeddings", recns.Model.vectors_only),
    ):
        fold_models = list(map(transform, models))
        history_recall = compute_recall(fold_models, True)
        trained_recalls = (
            compute_recall(fold_models[::-1], False),
            compute_recall([transform(full_model)] * 2, False),
        )
        print_row(
            name,
            history_recall,
            *(
                cell
                for score in trained_recalls
                for cell in (score, f"{history_recall / score:.1%}")
            ),
        )
