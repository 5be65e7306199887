"""The likelihood as a probability density, which training raises at the talker's true place.

Its normalizing sum is importance-sampled, since its peak may be millimetres or metres wide.
"""

import math
from functools import cache

import torch
from torch import Tensor

from .likelihood import Likelihood

SCALES = (0.004, 0.015, 0.05, 0.15, 0.5)  # metres: of the Gaussians round the truth and the peak
AXIS_SCALES = (1, 1, 2)  # heights are known less sharply
DRAWS, UNIFORM_DRAWS = 64, 256  # from each Gaussian, and from the whole search box


def log_density(likelihood: Likelihood, truth: Tensor, peak: Tensor) -> Tensor:
    """[batch]: at the truth, relative to a uniform density over the search box."""
    low, high = likelihood.nodes.low[:, None], likelihood.nodes.high[:, None]
    size = (high - low).clamp(min=1e-3)
    centres = torch.stack([truth.clamp(low[:, 0], high[:, 0]), peak], dim=1)  # [batch, centre, 3]
    scales = torch.outer(truth.new_tensor(SCALES), truth.new_tensor(AXIS_SCALES))
    scales = scales.minimum(size)  # [batch, scale, 3]

    normal, uniform = _draws(truth.device)
    near = centres[:, :, None, None] + scales[:, None, :, None] * normal
    # The truth itself is the first point, so that its share of the sum can never exceed all of it.
    points = torch.cat([centres[:, :1], near.flatten(1, 3), low + size * uniform], dim=1)

    # How densely each point's neighbourhood was drawn from, in draws for each box's volume.
    offsets = (points[:, :, None] - centres[:, None])[:, :, :, None] / scales[:, None, None]
    volumes = (scales / size * math.sqrt(2 * math.pi)).prod(-1)[:, None, None]
    gaussians = (-0.5 * offsets.square().sum(-1)).clamp(min=-50).exp() / volumes
    drawn = DRAWS * gaussians.sum((2, 3)) + UNIFORM_DRAWS

    inside = ((points >= low) & (points <= low + size)).all(-1)
    scores = likelihood.score(points)
    return scores[:, 0] - (scores - drawn.log()).where(inside, -torch.inf).logsumexp(1)


@cache
def _draws(device: torch.device) -> tuple[Tensor, Tensor]:
    """Normal [centre, scale, draw, 3] and uniform [draw, 3].

    Evenly spread and always the same, so that training has no randomness but its scenes.
    """
    with torch.inference_mode(False):
        unit = torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(1024).to(device)
        normal = torch.special.ndtri(unit[: 2 * len(SCALES) * DRAWS].clamp(1e-4, 1 - 1e-4))
        return normal.view(2, len(SCALES), DRAWS, 3), unit[-UNIFORM_DRAWS:]
