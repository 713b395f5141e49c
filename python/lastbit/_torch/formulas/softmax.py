from lastbit._torch.formulas import Arguments, Results


def softmax(a: Arguments) -> Results:
    return {"y": a.x.log_softmax(-1) if a.log else a.x.softmax(-1)}
