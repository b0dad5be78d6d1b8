"""A Tune trial. It is thin: resident workers train it, and it reports their answers."""

from typing import Any

import ray
from ray import tune

from raysearch.runs.records import TrialEnd


class BoardTrial(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self._board = ray.get_actor(config["order"]["board"])
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._trial, self._after = new_config["order"]["trial"], new_config["order"]["after"]
        return True

    def step(self) -> dict[str, Any]:
        answer = ray.get(self._board.result.remote(self._trial, self._after))
        if answer is None:
            return {"done": True, "halted": True}
        if isinstance(answer, TrialEnd):
            return {"done": True, "stop": answer.reason, "cause": answer.cause}
        self._after = answer.evaluation
        return answer.row() | {"done": answer.stop is not None}
