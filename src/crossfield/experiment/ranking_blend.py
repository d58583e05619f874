"""A weighted sum of ranking models' scores, with weights from the validation users."""

from dataclasses import replace

import numpy as np
import polars as pl

from crossfield.evaluation.entry import Entry
from crossfield.models.popularity import OwnItems, Popularity
from crossfield.schema import Array
from crossfield.serving.member import Member
from crossfield.serving.model import Model
from crossfield.serving.rankers import catalogue_scores, fill_scores, untrained, user_blocks
from crossfield.serving.ranking import OWN_HALF_LIFE, HeldOut, further_baselines, ranking_outputs
from crossfield.serving.top_k import best_items, excluded
from crossfield.settings.run import Lists
from crossfield.tasks.ranking import discount, ideal_gain

NAME = "ranking_blend"
_DEPTH = 3  # times k: how far down the lists the weights are judged, which is less noisy than the top k alone
# A member's size is its weight times its usual top score, so that the sizes of unlike models can be compared.
_TRIED_SIZES = np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8], np.float32)
_FIRST_SIZES = {"popularity": 0, "recent_popularity": 1 / 8}  # the others start at 1
_ROUNDS, _FOLDS, _MOST_PAIRS = 3, 3, 10_000
_SURE = 0.7  # standard errors by which a change must gain, so that few users leave the weights about equal


class RankingBlend:
    def __init__(self, models: dict[str, Model], truth: dict[str, pl.DataFrame], options: Lists) -> None:
        first = next(iter(models.values()))
        catalogue, layout = first.catalogue, first.encoder.layout
        assert catalogue is not None
        self.members = {name: model.members[0] for name, model in models.items()}
        self.members["popularity"] = untrained(Popularity, layout, recent=False)
        self.members |= further_baselines(catalogue, layout)
        if catalogue.repeats:
            self.members["own_latest_items"] = untrained(OwnItems, layout, half_life=OWN_HALF_LIFE / 20)
        start = np.array([_FIRST_SIZES.get(name, 1) for name in self.members], np.float32)

        valid = HeldOut(catalogue, truth["valid"], None, options.k, options.ranking_users)
        search = _WeightSearch(list(self.members.values()), valid)
        sizes = search.fit(start, np.ones(len(search.users), bool))
        self.weights = dict(zip(self.members, (sizes / search.scales).tolist(), strict=True))
        self.shares = {list(self.members)[n]: float(sizes[n] / sizes.sum()) for n in np.argsort(-sizes) if sizes[n]}

        # Validation users get lists from weights fitted without them, so that the blend competes fairly.
        lists = []
        folds = [np.arange(fold, len(valid), _FOLDS) for fold in range(_FOLDS)]
        for fold, users in enumerate(folds):
            weights = search.fit(start, search.users % _FOLDS != fold) / search.scales
            model = self._model(first, self.members, dict(zip(self.members, weights.tolist(), strict=True)))
            lists += [
                valid.best(scores, users[block])
                for block, scores in catalogue_scores(model, users, valid.events, valid.log)
            ]
        valid_lists = np.concatenate(lists)[np.concatenate(folds).argsort()]
        test = HeldOut(catalogue, truth["test"], truth["valid"], options.k, options.ranking_users)
        ranks = {"valid": valid.ranks(valid_lists), "test": test.ranks(test.lists(self.model(models)))}
        seeds = {part: [pl.LazyFrame({"rank": own})] for part, own in ranks.items()}
        self.entry = Entry(NAME, "blend", seeds, "a weighted sum of ranking models' scores")

    def model(self, parts: dict[str, Model]) -> Model:
        """The blend of these models, which may be refits. They must include all that have a share."""
        members = self.members | {name: part.members[0] for name, part in parts.items()}
        return self._model(next(iter(parts.values())), members, self.weights)

    @staticmethod
    def _model(like: Model, members: dict[str, Member], weights: dict[str, float]) -> Model:
        used = {members[name]: weight for name, weight in weights.items() if weight}
        return replace(like, name=NAME, members=list(used), outputs=ranking_outputs(list(used.values())))


class _WeightSearch:
    """Keeps only the items that some member lists for a user, so that a change of weights is quick to judge.

    A pair is a validation user and a wanted item among those. `leads` holds, for each member and pair, how far each
    listed item scores above the wanted one.
    """

    def __init__(self, members: list[Member], valid: HeldOut) -> None:
        self.depth, log, events = _DEPTH * valid.k, valid.log, valid.events
        place, item = valid.wanted.select("place", "item").to_numpy().T
        best_gains = ideal_gain(np.bincount(place), valid.k)
        users, leads, tops = [], [], []
        for block in user_blocks(len(valid), log.catalogue, len(members)):
            scores = np.empty((len(members), len(block), log.catalogue), np.float32)
            left_out = excluded(valid.exclusions, block)
            lists = [
                best_items(fill_scores([m], [1.0], events[block], log, own), left_out, self.depth)[0]
                for m, own in zip(members, scores, strict=True)
            ]
            listed = np.sort(np.concatenate(lists, axis=1))
            listed[:, 1:][listed[:, 1:] == listed[:, :-1]] = -1  # each item once
            listed = np.sort(listed)
            found = np.nan_to_num(np.take_along_axis(scores, listed[None], 2), neginf=0)  # [members, users, listed]
            tops.append(np.where(listed >= 0, found, 0).max(2))
            own = np.flatnonzero((place >= block[0]) & (place <= block[-1]))
            pair, column = np.nonzero(listed[place[own] - block[0]] == item[own, None])
            user = place[own[pair]] - block[0]
            leads.append((found[:, user] - found[:, user, column, None]) * (listed[user] >= 0))
            users.append(block[user])
            if sum(map(len, users)) >= _MOST_PAIRS:
                break
        self.scales = np.maximum(np.concatenate(tops, axis=1).mean(1), 1e-6)
        self.users, self.leads = np.concatenate(users), np.concatenate(leads, axis=1)  # [members, pairs, listed]
        self.leads = self.leads[:, :, self.leads.any((0, 1))] / self.scales[:, None, None]
        self.worth = 1 / best_gains[self.users]

    def fit(self, start: Array, pairs: Array) -> Array:
        """Tries each member's size in turn on the marked pairs, and keeps a change that gains more than chance."""
        sizes, leads, worth = start.copy(), self.leads[:, pairs], self.worth[pairs]
        users = self.users[pairs]

        def gains(rivals_ahead: Array) -> Array:
            gain = np.maximum(discount(1 + rivals_ahead) - discount(np.array(self.depth + 1)), 0)
            return np.bincount(users, gain * worth)

        for _ in range(_ROUNDS):
            before = sizes.copy()
            for member, lead in enumerate(leads):
                rest = np.tensordot(sizes * (np.arange(len(sizes)) != member), leads, 1)
                now = gains(np.count_nonzero(rest + sizes[member] * lead > 0, axis=1))
                tried = _TRIED_SIZES if sizes.sum() > sizes[member] else _TRIED_SIZES[1:]  # one member must stay
                changes = [gains(np.count_nonzero(rest + size * lead > 0, axis=1)) - now for size in tried]
                margins = [change.sum() - _SURE * np.linalg.norm(change) for change in changes]
                if max(margins) > 0:
                    sizes[member] = tried[np.argmax(margins)]
            if (sizes == before).all():
                break
        return sizes
