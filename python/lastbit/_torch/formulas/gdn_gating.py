import torch.nn.functional as F

from lastbit._torch.formulas import Arguments, Results


def gdn_gating(a: Arguments) -> Results:
    soft = F.softplus(a.a + a.dt_bias, a.beta, a.threshold)
    return {"g": -a.A_log.exp() * soft, "beta_out": a.b.sigmoid()}
