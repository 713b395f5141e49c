from lastbit._torch.formulas import Arguments, Results, rotate_halves


def rms_rope(a: Arguments) -> Results:
    return {
        name: rotate_halves(x * (x.square().mean(-1, keepdim=True) + a.eps).rsqrt(), a.cos, a.sin)
        for name, x in (("q", a.q), ("k", a.k))
        if x is not None
    }
