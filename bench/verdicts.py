"""How often are two equally good models told apart, and how often is a real gap found? A seeded simulation.

OMP_NUM_THREADS=1 python bench/verdicts.py [trials]
"""

import sys
from dataclasses import dataclass

import numpy as np

from crossfield.evaluation.intervals import Bootstrap
from crossfield.schema import Array
from crossfield.tasks.base import Task
from crossfield.tasks.calibration import sigmoid
from crossfield.tasks.click import CLICK
from crossfield.tasks.metrics import Outcomes
from crossfield.tasks.rating import RATING

RESAMPLES = 399
ERROR, WORSE = 0.5, 1.5  # the spread of a model's errors and of a worse one's, where the signal's is 1


@dataclass(frozen=True)
class Case:
    name: str
    task: Task = CLICK
    rows: int = 1000
    clicks: int = 100
    users: int = 100  # 0 for a log that names none
    heavy: float = 0  # the share of the rows that one user holds
    zipf: float = 0
    weighted: bool = False
    by_user: float = 0.5  # the share of the errors' variance that a user's rows have in common


CASES = [
    *(Case(f"{n} click{'s' * (n > 1)}", clicks=n) for n in (1, 3, 6, 10, 30, 100)),
    Case("10 clicks, no users", rows=200, clicks=10, users=0),
    *(Case(f"one user holds {share:.0%}", heavy=share) for share in (0.3, 0.6, 0.9)),
    Case("one user holds 60%, errors by row", heavy=0.6, by_user=0),
    Case("Zipf users", users=300, zipf=1),
    *(Case(f"{n} users", rows=400, users=n) for n in (2, 5, 7, 10)),
    Case("heavy-tailed weights", weighted=True),
    *(Case(f"{n} ratings", RATING, rows=n, users=0) for n in (5, 10, 30)),
    Case("ratings, 10 users", RATING, users=10),
    Case("ratings, Zipf users", RATING, users=300, zipf=1),
    Case("ratings, one user holds 90%", RATING, heavy=0.9),
    Case("ratings, heavy-tailed weights", RATING, weighted=True),
]


def simulate(case: Case, rng: np.random.Generator) -> tuple[Outcomes, list[Array]]:
    """Test rows, and the predictions of two equally good models and a worse one."""
    users, user = case.users or case.rows, np.arange(case.rows)
    if case.users:
        shares = np.arange(1.0, users + 1) ** -case.zipf
        user = rng.choice(users, case.rows, p=shares / shares.sum())
        user[: int(case.heavy * case.rows)] = 0

    def noise(by_user: float) -> Array:
        return by_user**0.5 * rng.normal(size=users)[user] + (1 - by_user) ** 0.5 * rng.normal(size=case.rows)

    signal = noise(0.25)
    scores = [signal + spread * noise(case.by_user) for spread in (ERROR, ERROR, WORSE)]
    if case.task is CLICK:
        latent = signal + rng.logistic(size=case.rows)
        threshold = np.sort(latent)[-case.clicks]
        truth, scores = (latent >= threshold).astype(np.int8), [sigmoid(score - threshold) for score in scores]
    else:
        truth = signal + rng.normal(size=case.rows)
    weight = 1 + rng.pareto(1.1, case.rows) if case.weighted else None
    return Outcomes(truth, weight, user if case.users else None), scores


def rates(case: Case, trials: int) -> tuple[float, dict[str, float], dict[str, float]]:
    """The share with too little to tell, then by metric the share of false verdicts and of real gaps found."""
    rng, metrics = np.random.default_rng(0), [metric for metric in case.task.metrics if metric.resample]
    too_little, false, found = 0, np.zeros(len(metrics)), np.zeros(len(metrics))
    for trial in range(trials):
        outcomes, predictions = simulate(case, rng)
        bootstrap = Bootstrap(case.task, outcomes, RESAMPLES, trial)
        too_little += bool(bootstrap.too_little)
        for n, metric in enumerate([] if bootstrap.too_little else metrics):
            model, equal, worse = (metric.sign * bootstrap.replicates(metric, each)[None] for each in predictions)
            false[n] += bootstrap.interval(model, equal).excludes_zero
            found[n] += bootstrap.interval(model, worse).low > 0
    titles = [metric.title for metric in metrics]
    wrong, right = (dict(zip(titles, told / trials, strict=True)) for told in (false, found))
    return too_little / trials, wrong, right


def main(trials: int = 2000) -> None:
    print(f"{trials} trials a case, so a rate of 5% is known to ±{1.96 * (0.05 * 0.95 / trials) ** 0.5:.1%}.")
    print("Rates are for AUC / user AUC / log loss, or for RMSE / MAE.")
    print(f"Power is against a model whose errors are {WORSE / ERROR:g} times as large.\n")
    print("| Case | Too little to tell | False verdicts | Power |\n|---|---|---|---|")
    for case in CASES:
        too_little, false, found = rates(case, trials)
        wrong, right = " / ".join(f"{x:.1%}" for x in false.values()), " / ".join(f"{x:.0%}" for x in found.values())
        print(f"| {case.name} | {too_little:.0%} | {wrong} | {right} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
