"""A Tune trial. It is thin: it sends orders to the workers it has leased, and reports their answers."""

from typing import Any

import ray
from ray import tune

from raysearch.runs.records import TrialEnd
from raysearch.search.board import Order


class LeasedTrial(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._lease = new_config["lease"]
        self._board = ray.get_actor(self._lease["board"])
        self._after = self._lease["after"]
        return True

    def step(self) -> dict[str, Any]:
        order = Order(self._lease["trial"], self._after)
        answer = ray.get(self._board.place.remote(self._lease["group"], order))
        if isinstance(answer, TrialEnd):
            return {"done": True, "stop": answer.reason, "cause": answer.cause}
        self._after = answer.evaluation
        return answer.row() | {"done": answer.stop is not None}
