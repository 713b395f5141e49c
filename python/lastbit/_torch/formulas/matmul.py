from lastbit._torch.formulas import Arguments, Results


def matmul(a: Arguments) -> Results:
    y = a.a @ a.b
    for addend in (a.accumulator, a.bias):
        y = y if addend is None else y + addend
    return {"y": y}
