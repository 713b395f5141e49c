from lastbit._torch.formulas import Arguments, Results


def row_sum(a: Arguments) -> Results:
    return {"y": a.x.mean(-1) if a.mean else a.x.sum(-1)}


def cumsum(a: Arguments) -> Results:
    return {"y": a.x.cumsum(-1)}


def reduce(a: Arguments) -> Results:
    if a.statistic in ("sum", "mean"):
        return {"y": getattr(a.x, a.statistic)(-1)}
    if a.statistic in ("norm1", "norm2"):
        return {"y": a.x.norm(int(a.statistic[-1]), -1)}
    return {"y": getattr(a.x, a.statistic)(-1, correction=a.correction), "mean": a.x.mean(-1)}
