"""Trains RecTools' SASRec on the task that sasrec_peer.py writes. It runs in an environment of its own.

python rectools_sasrec.py TASK.json RESULT.json
"""

import copy
import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

# Its epochs are shorter than ours, so it gets more of them.
PATIENCE = 10
MOST_EPOCHS = 300


class KeepBest(Callback):
    """Stops on the NDCG that our own training stops on, and ends with the best epoch's weights."""

    def __init__(self):
        self.ranks, self.best, self.best_gain = [], {"epoch": 0}, 0
        self.began = time.perf_counter(), time.process_time()

    def __deepcopy__(self, memo):
        return self

    def elapsed(self):
        return {"wall": time.perf_counter() - self.began[0], "cpu": time.process_time() - self.began[1]}

    def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx):
        logits = outputs["logits"].view(len(batch["y"]), -1)
        self.ranks += (logits >= logits.gather(1, batch["y"])).sum(1).tolist()

    def on_validation_end(self, trainer, module):
        gain, epoch = np.mean(1 / np.log2(1 + np.array(self.ranks))), trainer.current_epoch + 1
        print(f"RecTools epoch {epoch}: {gain:.4f} after {self.elapsed()['cpu']:.0f} s", file=sys.stderr)
        self.ranks = []
        if gain > self.best_gain:
            self.best_gain, self.best = gain, {"epoch": epoch, **self.elapsed()}
            self.weights = copy.deepcopy(module.state_dict())
        trainer.should_stop = epoch - self.best["epoch"] >= PATIENCE


def dataset_of(histories):
    rows = [
        (user, item, step, 1.0) for user, items in enumerate(histories) for step, item in enumerate(items)
    ]
    frame = pd.DataFrame(rows, columns=[Columns.User, Columns.Item, Columns.Datetime, Columns.Weight])
    return Dataset.construct(frame.assign(datetime=pd.to_datetime(frame[Columns.Datetime], unit="s")))


def top_ten(model, histories, repeats):
    users = np.arange(len(histories))
    found = model.recommend(
        users, dataset_of(histories), k=10, filter_viewed=not repeats, on_unsupported_targets="ignore"
    )
    lists = found.sort_values(Columns.Rank).groupby(Columns.User)[Columns.Item].agg(list)
    return [[int(item) for item in lists.get(user, [])] for user in users]


def main(task):
    settings, histories, validated = task["settings"], task["histories"], task["validated"]
    torch.set_num_threads(task["threads"])
    seed_everything(settings["seed"])
    rows = histories
    if task["windows"]:
        # RecTools trains on each user's last window only, so the earlier ones become users of their own.
        size = settings["max_history"]
        rows = histories + [
            history[max(0, end - size - 1) : end]
            for history in histories
            for end in range(len(history) - size, 1, -size)
        ]
    dataset = dataset_of(rows)

    def last_events(interactions):
        latest = interactions.groupby(Columns.User)[Columns.Datetime].transform("max")
        return (
            (interactions[Columns.Datetime] == latest) & interactions[Columns.User].isin(validated)
        ).values

    keeper = KeepBest()
    model = SASRecModel(
        n_factors=settings["width"],
        n_blocks=settings["blocks"],
        n_heads=settings["heads"],
        session_max_len=settings["max_history"],
        dropout_rate=settings["dropout"],
        lr=settings["learning_rate"],
        batch_size=settings["batch_size"],
        loss="softmax",
        item_net_block_types=(IdEmbeddingsItemNet,),
        get_val_mask_func=last_events,
        get_trainer_func=lambda: Trainer(
            accelerator="cpu",
            max_epochs=MOST_EPOCHS,
            callbacks=[keeper],
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ),
    )
    model.fit(dataset)
    whole = keeper.elapsed()
    model.lightning_model.load_state_dict(keeper.weights)
    return {
        "best": keeper.best,
        "whole": whole,
        "validation": top_ten(model, [histories[user][:-1] for user in validated], task["repeats"]),
        "test": top_ten(model, histories, task["repeats"]),
    }


if __name__ == "__main__":
    result = main(json.loads(Path(sys.argv[1]).read_text()))
    Path(sys.argv[2]).write_text(json.dumps(result))
