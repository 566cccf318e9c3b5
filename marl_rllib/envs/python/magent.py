"""What MAgent2 knows and does not put in its infos."""

from typing import Any

_WON_BY_SURVIVAL = ("battle", "combined_arms")  # battlefield too


class MAgent:
    """Reads the simulator inside one MAgent2 environment."""

    def __init__(self, base: Any) -> None:
        self._base = base
        self.won_by_survival: bool = base.metadata["name"].startswith(_WON_BY_SURVIVAL)

    @classmethod
    def inside(cls, env: Any) -> "MAgent | None":
        base = getattr(env, "unwrapped", env)
        ours = any(kind.__name__ == "magent_parallel_env" for kind in type(base).__mro__)
        return cls(base) if ours else None

    def positions(self) -> dict[str, Any]:
        """Of the living agents. The winners of a wipe-out are among them, though terminated."""
        world, names = self._base.env, self._base.possible_agents
        return {
            names[index]: position
            for team in self._base.handles
            for index, position in zip(world.get_agent_id(team), world.get_pos(team), strict=True)
        }
