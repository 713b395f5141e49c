from lastbit._torch.formulas import Arguments, Results

_BLOCK = 128


def matmul(a: Arguments) -> Results:
    left, right = a.a, a.b
    if a.a_scale is not None:
        a_scale, b_scale, (terms, columns) = a.a_scale, a.b_scale, right.shape[-2:]
        if a.scaling in ("block", "strip"):
            a_scale = a_scale.repeat_interleave(_BLOCK, 1)[:, :terms]
            b_scale = b_scale.repeat_interleave(_BLOCK, 0)[:terms]
        if a.scaling == "block":
            b_scale = b_scale.repeat_interleave(_BLOCK, 1)[:, :columns]
        left, right = left * a_scale, right * b_scale
    y = left @ right
    for addend in (a.accumulator, a.bias):
        y = y if addend is None else y + addend
    return {"y": y}
