from torch import Tensor

from ..peer import Peer


def row_sum(x: Tensor) -> Tensor:
    return x.sum(-1)


def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


ROW_SUM = Peer([row_sum])
CUMSUM = Peer([cumsum])
