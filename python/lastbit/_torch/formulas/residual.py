from lastbit._torch.formulas import Arguments, Results


def residual(a: Arguments) -> Results:
    return {"y": a.branch * a.scale + a.residual}
