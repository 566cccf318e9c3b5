"""Pictures of jaxmarl's environments for which it gives none as an array."""

from typing import Any

import numpy as np
from PIL import Image

from marl_rllib.envs.pictures.canvas import (
    AMBER,
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    PAPER,
    RED,
    Canvas,
    tint,
)

_SUITS = {"R": RED, "Y": AMBER, "G": GREEN, "W": GREY, "B": BLUE}


def draw_battle(env: Any, units: Any) -> Image.Image:
    """Allies are blue and enemies red. A bar is a unit's health, and a line its last attack."""
    canvas, allies, side = Canvas(), env.num_allies, max(env.map_width, env.map_height)
    canvas.box((0, 1 - env.map_height / side), (env.map_width / side, 1), None, FAINT)
    places = [(x / side, 1 - y / side) for x, y in units.unit_positions.tolist()]
    living = np.flatnonzero(units.unit_alive).tolist()
    for unit in living:
        if (slot := int(units.prev_attack_actions[unit]) - env.num_movement_actions) >= 0:
            target = allies + slot if unit < allies else allies - 1 - slot
            canvas.line([places[unit], places[target]], tint(BLUE if unit < allies else RED, 0.4))
    for unit in living:
        (x, y), kind = places[unit], int(units.unit_types[unit])
        radius = float(env.unit_type_radiuses[kind]) / side
        health = float(units.unit_health[unit] / env.unit_type_health[kind])
        canvas.disc((x, y), radius, BLUE if unit < allies else RED)
        canvas.text((x, y), env.unit_type_shorthands[kind], PAPER, 1.6 * radius)
        left, top = x - radius, y - radius - 0.008
        canvas.line([(left, top), (left + 2 * radius * health, top)], GREEN)
    standing = sum(unit < allies for unit in living)
    return canvas.finish(f"step {int(units.step)}", f"{standing} against {len(living) - standing}")


def draw_particles(env: Any, state: Any) -> Image.Image:
    """Adversaries are red, other agents blue, landmarks grey, and a single goal green."""
    canvas, agents = Canvas(), env.num_agents
    unit = 0.5 / max(1.25, float(np.ceil(np.abs(state.p_pos).max() * 2 + 0.4)) / 2)
    for body in (*range(agents, env.num_entities), *range(agents)):
        x, y = state.p_pos[body].tolist()
        if body < agents:
            colour = RED if "adversary" in env.agents[body] else BLUE
        else:
            colour = GREEN if np.array_equal(state.goal, body - agents) else GREY
        at = 0.5 + x * unit, 0.5 - y * unit
        canvas.disc(at, float(env.rad[body]) * unit, tint(colour, 0.7), colour)
    return canvas.finish(f"step {int(state.step)}")


def draw_hanabi(env: Any, state: Any) -> Image.Image:
    """The fireworks, and below them each seat's hand."""
    canvas, played = Canvas(), state.fireworks.sum(1).astype(int).tolist()
    rows = [("played", list(enumerate(played)))]
    for seat, hand in enumerate(state.player_hands):
        cards = [(suit, rank + 1) for _, suit, rank in np.argwhere(hand).tolist()]
        name = env.agents[int(state.seat_order[seat])]
        rows.append((f"{name} >" if state.cur_player_idx[seat] else name, cards))
    for row, (label, cards) in enumerate(rows):
        y = 0.1 + 0.14 * row + 0.04 * (row > 0)
        canvas.text((0.03, y), label, anchor="lm")
        for column, (suit, rank) in enumerate(cards):
            x, colour = 0.34 + 0.12 * column, _SUITS.get(env.color_map[suit], INK)
            canvas.box((x - 0.045, y - 0.055), (x + 0.045, y + 0.055), colour if rank else FAINT)
            canvas.text((x, y), str(rank or ""), PAPER, 0.07)
    hints, lives = int(state.info_tokens.sum()), int(state.life_tokens.sum())
    return canvas.finish(f"step {int(state.step)}", f"hints {hints}, lives {lives}")


def draw_prison(env: Any, state: Any) -> Image.Image:
    """The switch riddle's bulb and prisoners. Those who have been in the room are blue."""
    canvas, count = Canvas(), env.num_agents
    canvas.box((0.3, 0.1), (0.7, 0.55), None, GREY)
    canvas.disc((0.5, 0.2), 0.05, AMBER if state.bulb_state else FAINT)
    for agent in range(count):
        at = (0.5, 0.42) if agent == state.agent_in_room else ((agent + 1) / (count + 1), 0.75)
        canvas.disc(at, min(0.06, 0.4 / count), BLUE if state.has_been[agent] else GREY)
        canvas.text(at, str(agent), PAPER)
    return canvas.finish(f"step {int(state.step)}")


def draw_coins(state: Any, side: int, players: list[Any], coins: list[Any]) -> Image.Image:
    """Players' cells, and the cells of the red and of the blue coins, on a square grid."""
    canvas, cell = Canvas(), 0.84 / side
    for line in (0.08 + cell * index for index in range(side + 1)):
        canvas.line([(0.08, line), (0.92, line)], FAINT)
        canvas.line([(line, 0.08), (line, 0.92)], FAINT)
    for index, place in enumerate(players):
        at = (0.08 + cell * (np.asarray(place[:2]) + 0.5)).tolist()
        canvas.disc(at, 0.4 * cell, tint((RED, BLUE)[index % 2], 0.5), INK)
        canvas.text(at, str(index), INK, 0.4 * cell)
    for colour, places in zip((RED, BLUE), coins, strict=True):
        for place in places:
            canvas.disc((0.08 + cell * (place + 0.75)).tolist(), 0.16 * cell, colour)
    return canvas.finish(f"step {int(state.step)}")
