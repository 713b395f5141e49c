from lastbit._torch.formulas import FUNCTIONS, Arguments, Results


def swiglu(a: Arguments) -> Results:
    gate, value = (a.gate, a.value) if a.x is None else a.x.tensor_split(2, dim=-1)
    if a.limit is not None:
        gate, value = gate.clamp(max=a.limit), value.clamp(-a.limit, a.limit)
    return {"y": FUNCTIONS[a.gate_function](gate) * value}
