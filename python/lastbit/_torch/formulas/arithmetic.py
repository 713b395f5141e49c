from lastbit._torch.formulas import Arguments, Results


def fma(a: Arguments) -> Results:
    return {"y": a.a * a.b + a.c}


def power(a: Arguments) -> Results:
    return {"y": a.base**a.exponent}
