"""Test NDCG@10 of RecTools' SASRec with a full softmax, after the epochs that the valid file chooses."""

import argparse
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch
from lists import K, Rows, ndcg, read_parts, wanted_items
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

_STEP, _PATIENCE = 10, 3  # epochs between looks at the valid file, and looks without a gain


def dataset(rows: Rows) -> Dataset:
    frame = pd.DataFrame({"user_id": [r["user"] for r in rows], "item_id": [r["item"] for r in rows], "weight": 1.0})
    # Ties in time keep the order of the files.
    order = pd.Series([int(r["time"]) for r in rows]).rank(method="first")
    return Dataset.construct(frame.assign(datetime=pd.to_datetime(order, unit="s")))


def trainer() -> Trainer:
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(devices=1, **quiet)


def measure(folder: Path, most_epochs: int) -> tuple[int, float]:
    train, valid, test = read_parts(folder)
    seed_everything(0, verbose=False)
    length = 100 if len(train) > 30 * len({row["user"] for row in train}) else 20
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = SASRecModel(
        n_factors=64,
        n_heads=2,
        session_max_len=length,
        lr=0.002,
        get_trainer_func=trainer,
        recommend_torch_device=device,
    )

    def judge(earlier: Rows, rows: Rows) -> Callable[[], float]:
        wanted, inputs = wanted_items(train, earlier, rows), dataset(train + earlier)

        def figure() -> float:
            lists = model.recommend(list(wanted), inputs, K, filter_viewed=True, on_unsupported_targets="ignore")
            return ndcg(dict.fromkeys(wanted, ()) | lists.groupby("user_id")["item_id"].agg(list).to_dict(), wanted)

        return figure

    on_valid, on_test, training, looks = judge([], valid), judge(valid, test), dataset(train), []
    for epochs in range(0, most_epochs, _STEP):
        step = min(_STEP, most_epochs)
        model.fit_partial(training, step, step)
        looks.append((on_valid(), epochs + step, on_test()))
        if len(looks) - looks.index(max(looks)) > _PATIENCE:
            break
    return max(looks)[1:]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="folders that hold train.csv, valid.csv and test.csv")
    parser.add_argument("--epochs", type=int, default=300, help="the most")
    options = parser.parse_args()
    print("| Set | Epochs | SASRec |\n| --- | ---: | ---: |")
    for folder in options.sets:
        print("| {} | {} | {:.4f} |".format(folder.name, *measure(folder, options.epochs)), flush=True)
