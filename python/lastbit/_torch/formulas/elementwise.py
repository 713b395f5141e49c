from lastbit._torch.formulas import FUNCTIONS, Arguments, Results


def elementwise(a: Arguments) -> Results:
    if a.function == "div_full":
        return {"y": a.x / a.divisor}
    return {"y": FUNCTIONS[a.function.rsplit("_", 1)[0]](a.x)}
