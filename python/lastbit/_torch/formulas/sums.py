from lastbit._torch.formulas import Arguments, Results


def row_sum(a: Arguments) -> Results:
    return {"y": a.x.mean(-1) if a.mean else a.x.sum(-1)}


def cumsum(a: Arguments) -> Results:
    return {"y": a.x.cumsum(-1)}
