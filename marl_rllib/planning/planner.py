"""From a trial's settings, and the findings of one probe, to its plan."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from marl_rllib.envs.faults import gathered_warnings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import nearest
from marl_rllib.planning.common_reward import checked
from marl_rllib.planning.evaluations import choose_evaluations, evaluates_by_sampling
from marl_rllib.planning.findings import Findings, Needs, find
from marl_rllib.planning.footprint import require_memory
from marl_rllib.planning.guidance import data_warnings, plan_data, plan_teacher, require_guidance
from marl_rllib.planning.infos import require_infos
from marl_rllib.planning.limits import require_feasible
from marl_rllib.planning.membership import has_winner
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.pools import members_of_pool
from marl_rllib.planning.rollout import choose_rollout
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.speedups import speedups
from marl_rllib.planning.survey import earns_alone, warn_of_late_pay
from marl_rllib.planning.teams import Team, make_teams, require_possible, stated_methods
from marl_rllib.planning.workers import choose_workers, require_room_to_overlap, usable_cores
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.joint import JointPolicy, columns
from marl_rllib.runs.players import open_player
from marl_rllib.torch_defaults import as_we_need_them


@as_we_need_them()
def make_plan(
    trial: TrialSettings,
    algorithm: Mapping[str, Any],
    seed: int,
    own_code: bool = False,
    *,
    known: Sequence[Findings] = (),
    cores: int | None = None,
) -> Plan:
    """Settles what was left to choose. It probes the environment unless the findings are `known`.

    `algorithm` is the section, with its `name`, for teams that have none of their own.
    `own_code` says that a user's callbacks, Learner or RLModule take part. `cores` are the trial's.
    """
    if own_code:  # a graph would not see what they change
        asked = {key: bool(getattr(trial.resources, key)) for key in ("compile", "cuda_graphs")}
        trial = trial.model_copy(update={"resources": trial.resources.model_copy(update=asked)})
    needs = _needs(trial, algorithm)
    for section in (algorithm, *(team.algorithm or {} for team in trial.teams.values())):
        require_guidance(trial, section.get("name", ""))
    findings = findings_for(trial, needs, known, partial(require_possible, trial.teams, algorithm))
    with gathered_warnings() as gathered:
        gathered |= dict.fromkeys(findings.warnings)
        teams = _teams(trial, algorithm, findings)
    plan = _plan(trial, findings, teams, seed, cores or usable_cores(), own_code)
    require_infos(plan)
    require_feasible(plan, trial.resources)
    require_memory(plan, trial.resources.memory_gib)
    if findings.first_frames:  # acting on them shows a lack of positions or neighbours
        policies = {name: team.build_policy() for name, team in teams.items()}
        joint = JointPolicy(plan.spec, policies, 1, torch.Generator())
        for frame in findings.first_frames:
            joint.act(joint.by_team(frame), explore=True)
    return replace(_with_evaluation_teams(plan), warnings=(*gathered, *_warnings(plan)))


@as_we_need_them()
def findings_for(
    trial: TrialSettings,
    needs: Needs,
    known: Sequence[Findings],
    check: Callable[[EnvSpec], None] = lambda _: None,
) -> Findings:
    _refuse_mistakes(trial)
    return next((it for it in known if it.hold_for(trial, needs)), None) or find(
        trial, needs, check
    )


def _needs(trial: TrialSettings, algorithm: Mapping[str, Any]) -> Needs:
    """This checks the algorithms' settings, before the environment has taken a step."""
    methods = stated_methods(trial.teams, algorithm)
    return Needs(
        state=any(method.reads_state(settings) for method, settings in methods),
        places=any(
            it.communication == "graph" or getattr(it, "neighborhood", "team") != "team"
            for _, it in methods
        ),
    )


def _refuse_mistakes(trial: TrialSettings) -> None:
    """Those that show without a step of the environment."""
    asked = trial.resources
    if asked.overlap:
        require_room_to_overlap(
            bool(asked.env_runners or asked.processes != 0 or trial.env.processes), trial.teams
        )
    players = [("teacher", trial.teacher)] if trial.teacher else []
    for name, team in trial.teams.items():
        where = f"teams.{name}.frozen"
        players += (
            [(where, it) for it in members_of_pool(team.frozen, where)] if team.frozen else []
        )
    for where, source in players:
        open_player(source.run, where, source.trial, source.checkpoint)


def _teams(trial: TrialSettings, algorithm: Mapping[str, Any], found: Findings) -> dict[str, Team]:
    teams = make_teams(found.spec, trial, algorithm, found.played, found.pay, found.data_steps)
    for name, team in teams.items():
        agents = columns(found.spec, team.spec)
        teams[name] = checked(team, found.pay.of(agents))
        if earns_alone(teams[name]) and found.played.paid_late[agents].any():
            warn_of_late_pay()
    return teams


def _plan(
    trial: TrialSettings,
    findings: Findings,
    teams: Mapping[str, Team],
    seed: int,
    cores: int,
    own_code: bool,
) -> Plan:
    workers = choose_workers(trial, findings, teams, cores, own_code)
    rollout = choose_rollout(trial, findings, teams, workers)
    data, teacher = plan_data(trial, findings, teams), plan_teacher(trial, teams)
    updates = data.updates if data and not trial.steps else 0
    evaluations = choose_evaluations(trial, findings, rollout, updates)
    members = [team.spec.agents for team in teams.values()]
    declared = bool(trial.teams or findings.won_by_survival)
    winner = has_winner(findings.spec, trial.env.win_by, declared, members, findings.pay)
    return Plan(
        findings=findings,
        env=findings.env if winner else findings.env.model_copy(update={"win_by": "nobody"}),
        spec=replace(findings.spec, masked=findings.played.masked),
        teams=teams,
        steps=trial.steps,
        seed=seed,
        own_code=own_code,
        data=data,
        teacher=teacher,
        constraints=trial.constraints,
        processes=min(workers.processes, rollout.copies),
        overlap=workers.overlap,
        copies=rollout.copies,
        row_steps=rollout.row_steps,
        burn_in=rollout.burn_in,
        episodes_per_row=rollout.episodes_per_row,
        rows_per_collection=rollout.rows_per_collection,
        stated_copies=trial.resources.envs or rollout.copies + rollout.evaluating_copies,
        evaluate_every=evaluations.every,
        evaluation_episodes=evaluations.episodes,
        evaluation_copies=evaluations.copies,
        evaluation_share=evaluations.max_share,
        evaluation_steps=trial.evaluation.steps or 0,
        evaluation_samples=evaluates_by_sampling(trial, teams),
        max_episode_steps=evaluations.max_episode_steps,
        finds_episode_steps=trial.evaluation.max_episode_steps is None,
        speedups=speedups(trial, findings.is_built_in, teams, rollout.copies, updates),
    )


def _with_evaluation_teams(plan: Plan) -> Plan:
    """Raises unless the policies can play evaluation's environment."""
    spec, held_out = plan.findings.evaluation_spec, plan.findings.held_out_specs
    if spec is None and not held_out:
        return plan
    trained = {name: team.build_policy() for name, team in plan.teams.items()}
    for index, each in enumerate(held_out):
        regrouped(trained, each, f"evaluation.env.{index}")
    if spec is None:
        return plan
    policies = regrouped(trained, spec, "evaluation.env")
    if policies == trained and spec.agents == plan.spec.agents:
        return plan
    specs = {name: each.spec for name, each in policies.items()}
    return replace(plan, evaluation_spec=spec, evaluation_teams=specs)


def _warnings(plan: Plan) -> Iterator[str]:
    for name in plan.learning:
        yield from (f"In team {name!r}, {it}" for it in _team_warnings(plan.teams[name]))
    met = plan.findings.played.numbers
    for name in plan.env.metrics.keys() - met:
        hint = f" Did you mean {close!r}?" if (close := nearest(name, met)) else ""
        yield f"In env.metrics, random play never met {name!r} in the infos.{hint}"
    encoders = {team.blueprint.settings.encoder for team in plan.teams.values() if team.blueprint}
    for key in ("entities", "targets"):
        if getattr(plan.env, key) and "attention" not in encoders:
            yield f"env.{key} has no effect unless algorithm.encoder is attention."
    yield from data_warnings(plan.data, plan.steps, plan.teams)
    if plan.env.timeout and not plan.processes:
        yield "env.timeout has no effect unless the copies have processes."


def _team_warnings(team: Team) -> Iterator[str]:
    assert team.settings and team.blueprint and team.situation
    yield from team.settings.warnings_for(team.situation.steps)
    if team.settings.imitation and not team.situation.is_guided:
        yield "imitation has no effect without `data` or a `teacher`."
    if team.spec.turn_based and team.settings.communication != "none":
        yield "only the agents that act in the same step hear each other."
    if team.blueprint.algorithm and team.settings.agents_per_row(team.spec) < team.spec.size:
        yield (
            "minibatches hold only some of the agents. If your policy looks across them, set "
            "algorithm.batch_agents to null."
        )
