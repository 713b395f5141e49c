from lastbit._torch.formulas import Arguments, Results


def cast(a: Arguments) -> Results:
    return {"y": a.x}
