from lastbit._torch.formulas import Arguments, Results, rotate_halves


def cast_rope(a: Arguments) -> Results:
    return {"y": rotate_halves(a.x, a.cos, a.sin)}
