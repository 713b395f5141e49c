from torch import Tensor

from ..peer import Peer


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


SOFTMAX = Peer([softmax])
