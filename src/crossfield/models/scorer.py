"""What every model offers."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from crossfield.errors import CrossfieldError
from crossfield.schema import Array, Batch, Layout

PairScorer = Callable[[Batch], Array]  # users to scores [users, items], which the next call may overwrite
_PAIRS_AT_ONCE = 1 << 16


class Scorer:
    """Gives each row a score, such as a logit or a rating, that depends on no other row.

    A subclass is built as `Subclass(layout, **settings)`: its keyword-only arguments are its settings.
    """

    layout: Layout
    reads_recent_items = False  # whether it looks at `Batch.recent`

    @property
    def fields_read(self) -> int:
        """How many of the leading fields it looks at. Saved alone, it asks for no others."""
        return self.layout.fields

    @property
    def about(self) -> str:
        """What it is, in a few words: its docstring, as far as the first stop, colon or bracket."""
        return re.split(r"[.:(\n]", (type(self).__doc__ or "").strip())[0].strip()

    def eval(self) -> Self:
        """Makes it ready to score, as a torch module's method does."""
        return self

    def score_batch(self, batch: Batch) -> Array:
        """Float32, [rows]."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Tensor]:
        """All that training changes."""
        raise NotImplementedError

    def load_state_dict(self, state: Mapping[str, Tensor]) -> Any:
        raise NotImplementedError

    def against(self, items: Batch, from_item: Array) -> PairScorer:
        """Scores users against these items. `from_item` marks the fields that a pair takes from its item."""

        def score(users: Batch) -> Array:
            both, scores = Batch.concatenate([users, items]), np.empty(len(users) * len(items), np.float32)
            for start in range(0, len(scores), _PAIRS_AT_ONCE):
                user, item = np.divmod(np.arange(start, min(start + _PAIRS_AT_ONCE, len(scores))), len(items))
                pairs = both[user].mixed(both[len(users) + item], from_item, self.layout)
                scores[start : start + len(pairs)] = self.score_batch(pairs)
            return scores.reshape(len(users), len(items))

        return score

    def start_from(self, trained: "Scorer") -> None:
        """Takes over what another model has learned."""
        raise CrossfieldError(f"{type(self).__name__} cannot start from a trained model.")

    def with_new_users(self, items: list[Array], targets: list[Array]) -> dict[str, Tensor]:
        """The state of this model with a user added for each array of item ids and their outcomes."""
        raise CrossfieldError("Only a matrix factorization can fold in new users.")

    def graph(self) -> nn.Module | None:
        """A module from padded ids to scores, for ONNX, if there is one."""
        return None
