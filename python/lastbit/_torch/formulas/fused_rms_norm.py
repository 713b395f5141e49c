from lastbit._torch.formulas import FUNCTIONS, Arguments, Results


def fused_rms_norm(a: Arguments) -> Results:
    summed = a.x if a.residual is None else a.x + a.residual
    gate = 1 if a.gate is None else FUNCTIONS[a.gate_function](a.gate)
    y = summed * gate if a.gate_first else summed
    y = y.unflatten(-1, (a.groups, y.shape[-1] // a.groups))
    y = (y * (y.square().mean(-1, keepdim=True) + a.eps).rsqrt()).flatten(-2)
    if a.weight is not None:
        y = y * (1 + a.weight if a.one_plus_weight else a.weight)
    return {"y": y if a.gate_first else y * gate, "summed": summed}
