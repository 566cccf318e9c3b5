"""Starting a method from weights that were trained with other settings, or for other agents."""

from collections.abc import Mapping

from torch import Tensor, nn

from marl_rllib.errors import InputError
from marl_rllib.policy.team import EXTRA

SLOW_COPIES = ("target.", "reference.")  # which follow from the other weights


def load_what_fits(method: nn.Module, weights: Mapping[str, Tensor]) -> list[str]:
    """Loads each part whole or not at all, and names those left. The policy has to fit."""
    own = {
        key: each
        for key, each in method.state_dict().items()
        if not key.startswith(SLOW_COPIES) and (key in weights or _part(key) != "reward_range")
    }
    unfit = [key for key in own if key not in weights or weights[key].shape != own[key].shape]
    spare = [key for key in weights if key not in own and not key.startswith(f"policy.{EXTRA}")]
    for key in unfit + spare:
        if _part(key) == "policy":
            now, was = (list(it[key].shape) if key in it else "absent" for it in (own, weights))
            raise InputError(f"the weight {key} is {now}, and was {was}")
    afresh = set(map(_part, unfit + spare))
    if "critic" in afresh:
        afresh.add("value_scaler")  # which sets the critic's units
    kept = {key: weights[key] for key in own if _part(key) not in afresh}
    if "reward_scaler" in afresh:  # as from a bundle, where nothing is known of the rewards
        kept |= method.get_submodule("reward_range").state_dict(prefix="reward_range.")
    method.load_state_dict(kept, strict=False)
    return sorted(afresh & set(map(_part, own)))


def load_whole(method: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """All that a checkpoint holds. A new stage may have taken up the magnet, or dropped it."""
    kept = {key: each for key, each in weights.items() if _part(key) != "reference"}
    for key in method.get_submodule("reference").state_dict(prefix="reference."):
        kept[key] = weights.get(key, weights[key.removeprefix("reference.")])
    method.load_state_dict(kept)


def _part(key: str) -> str:
    return key.partition(".")[0]
