"""What a search may know of the model beyond its outputs."""

from dataclasses import dataclass
from typing import Any

from setaudit.arrays import Floats, Ints
from setaudit.model.runtime.differentiable import TorchBackend
from setaudit.network.evaluate import evaluate
from setaudit.search.search import Effort
from setaudit.search.surrogate import Surrogate, rows_of_held


@dataclass(frozen=True, eq=False)
class Guide:
    effort: Effort
    surrogate: Surrogate | None
    """None if the graph cannot be evaluated, or the user asked for queries only."""
    xp: TorchBackend | None
    """None if there are no gradients to follow."""
    greedy: bool
    """Whether elements are chosen one by one on the surrogate, cut at its pools."""
    queries: bool
    """Whether to search on the native runtime too: the surrogate is missing, or its gradients mislead."""

    def values(self, sets: Any, held: dict[str, Floats], which: Ints) -> Any:
        """The surrogate's differentiable values for a tensor of sets."""
        assert self.surrogate is not None
        return evaluate(self.surrogate.net, sets, rows_of_held(held, which, self.xp), self.xp)

    @property
    def method(self) -> str:
        """How the searches work, for the report."""
        used = {"greedy choice": self.greedy, "gradients": self.xp is not None, "queries": self.queries}
        return "search by " + " and ".join(name for name, is_used in used.items() if is_used)
