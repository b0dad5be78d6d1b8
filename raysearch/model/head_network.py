"""The linear head alone, as a model that scores batches. It loads no language model."""

from torch import Tensor, nn

from raysearch.model.backbone import Backbone
from raysearch.model.examples import Batch
from raysearch.model.portable.speech_features import LinearHead


class HeadNetwork(nn.Module):
    """It has what scoring asks of a `Network`."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.linear_head = LinearHead(backbone.feature_width, len(backbone.labels), backbone.keeps_spread)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {}

    def statistics(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    def forward(self, batch: Batch) -> Tensor:
        return self.linear_head(batch.features).log_softmax(dim=-1)
