"""The streaming operations as a careful PyTorch user writes them.

Parameters are named as lastbit's tensors are. A form may round less often than lastbit does, may
return a fresh tensor where lastbit works in place, and is free to choose its output's layout.
"""

import torch
from torch import Tensor
from torch.nn import functional

EPSILON = 1e-6
PADDING = 1
FRONT = 2


def one_elementwise_call(first: Tensor) -> Tensor:
    return torch.add(first, first)


def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate).mul_(value)


def residual(branch: Tensor, scale: Tensor, residual: Tensor) -> Tensor:
    return torch.addcmul(residual, branch, scale)


def _rotate_in_place(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    rotary = cos.shape[-1]
    half = rotary // 2
    turned = torch.cat((-x[..., half:rotary], x[..., :half]), -1)
    x[..., :rotary].mul_(cos).addcmul_(turned, sin)
    return x


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = cos.shape[-1] // 2
    low, high, rest = x.tensor_split((half, 2 * half), -1)
    new_low = torch.addcmul(low * cos[..., :half], high, sin[..., :half], value=-1)
    new_high = torch.addcmul(high * cos[..., half:], low, sin[..., half:])
    return torch.cat((new_low, new_high, rest), -1)


def cast_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return _rotate(x, cos, sin).bfloat16()


def cast_rope_in_place(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return _rotate_in_place(x.to(torch.bfloat16, copy=True), cos.bfloat16(), sin.bfloat16())


def rms_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    return tuple(
        _rotate(functional.rms_norm(x, x.shape[-1:], eps=EPSILON), cos, sin) for x in (q, k)
    )


def rms_rope_by_norm(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    """Eager `rms_norm` makes several passes in float32; `vector_norm` makes one."""

    def normalised(x: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        return x * norm.square_().div_(x.shape[-1]).add_(EPSILON).rsqrt_()

    return tuple(_rotate_in_place(normalised(x), cos, sin) for x in (q, k))


def silu_pad_frames(x: Tensor) -> Tensor:
    frames, channels, _, height, width = x.shape
    y = x.new_empty(1, channels, FRONT + frames, height + 2 * PADDING, width + 2 * PADDING)
    y[:, :, :FRONT] = 0
    body = y[0, :, FRONT:]
    torch.ops.aten.silu.out(x[:, :, 0].transpose(0, 1), out=body[..., 1:-1, 1:-1])
    body[..., 0], body[..., -1] = body[..., 2], body[..., -3]
    body[..., 0, :], body[..., -1, :] = body[..., 2, :], body[..., -3, :]
    return y


def silu_pad_frames_by_cat(x: Tensor) -> Tensor:
    """Inductor turns `F.pad` with reflection into scalar gathers, but vectorises slices."""
    y = functional.silu(x[:, :, 0].transpose(0, 1))
    y = torch.cat((y[..., 1:2], y, y[..., -2:-1]), -1)
    y = torch.cat((y[..., 1:2, :], y, y[..., -2:-1, :]), -2)
    return torch.cat((y.new_zeros(y.shape[0], FRONT, *y.shape[2:]), y), 1)[None]


def gdn_gating(a: Tensor, b: Tensor, A_log: Tensor, dt_bias: Tensor) -> tuple[Tensor, ...]:
    return functional.softplus(a + dt_bias.float()).mul_(-A_log.exp()), b.sigmoid()


def _as_image(x: Tensor) -> Tensor:
    """[B, D, 1, T], which is channels-last if x is stored as [B, T, D]."""
    return x.unsqueeze(1).permute(0, 3, 1, 2)


def _from_image(x: Tensor) -> Tensor:
    return x.squeeze(2).transpose(1, 2)


def conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    taps, channels = weight.shape
    kernel = weight.t()[:, None, None]
    z = functional.conv2d(_as_image(x), kernel, bias, padding=(0, taps - 1), groups=channels)
    return _from_image(functional.silu(z, inplace=True))[:, : x.shape[1]]


def before_activation(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    z = torch.addcmul(bias, x, weight[-1], out=torch.empty_like(x))
    for age in range(1, len(weight)):
        z[:, age:].addcmul_(x[:, :-age], weight[-1 - age])
    return z


def conv_by_shifts_in_place(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(before_activation(x, weight, bias), inplace=True)


def _delayed(x: Tensor, tokens: int) -> Tensor:
    """Shifts along time, with zeros; inductor fuses it as a masked load. Keeps the layout."""
    if x.stride(1) == 1:
        return functional.pad(x.transpose(1, 2), (tokens, -tokens)).transpose(1, 2)
    return functional.pad(x, (0, 0, tokens, -tokens))


def conv_by_shifts(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    z = x * weight[-1] + bias
    for age in range(1, len(weight)):
        z = z + _delayed(x, age) * weight[-1 - age]
    return functional.silu(z)


# The backward forms get z, which autograd keeps from the forward pass and lastbit recomputes.


def conv_backward(x: Tensor, weight: Tensor, dy: Tensor, z: Tensor) -> tuple[Tensor, ...]:
    taps, channels = weight.shape
    g = functional.pad(_as_image(torch.ops.aten.silu_backward(dy, z)), (0, taps - 1))
    dx, d_weight, d_bias = torch.ops.aten.convolution_backward(
        *(g, _as_image(x), weight.t()[:, None, None], [channels]),
        stride=[1, 1],
        padding=[0, taps - 1],
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=channels,
        output_mask=[True] * 3,
    )
    return _from_image(dx), d_weight[:, 0, 0].t(), d_bias


def conv_backward_by_shifts_in_place(
    x: Tensor, weight: Tensor, dy: Tensor, z: Tensor
) -> tuple[Tensor, ...]:
    g = torch.ops.aten.silu_backward(dy, z)
    dx = g * weight[-1]
    sums = [(g * x).sum((0, 1))]
    for age in range(1, len(weight)):
        dx[:, :-age].addcmul_(g[:, age:], weight[-1 - age])
        sums.append((g[:, age:] * x[:, :-age]).sum((0, 1)))
    return dx, torch.stack(sums[::-1]), g.sum((0, 1))


def conv_backward_by_shifts(x: Tensor, weight: Tensor, dy: Tensor, z: Tensor) -> tuple[Tensor, ...]:
    g = torch.ops.aten.silu_backward(dy, z)
    dx = g * weight[-1]
    for age in range(1, len(weight)):
        dx = dx + _delayed(g, -age) * weight[-1 - age]
    sums = [(g * _delayed(x, age)).sum((0, 1)) for age in reversed(range(len(weight)))]
    return dx, torch.stack(sums), g.sum((0, 1))


def conv_update(x: Tensor, weight: Tensor, bias: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    window = torch.cat((state[..., 1:], x.transpose(1, 2)), -1)
    z = bias
    for tap, row in zip(window.unbind(-1), weight, strict=True):
        z = torch.addcmul(z, tap, row)
    return functional.silu(z)[:, None], window


def conv_update_by_roll(
    x: Tensor, weight: Tensor, bias: Tensor, state: Tensor
) -> tuple[Tensor, ...]:
    """Moves the whole state by one element, then mends the newest column."""
    window = state.flatten().roll(-1).view_as(state)
    window[..., -1] = x[:, 0]
    products = window * weight.t()
    z = products[..., 0] + bias
    for tap in range(1, len(weight)):
        z += products[..., tap]
    return functional.silu(z)[:, None], window
