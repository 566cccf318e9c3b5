# Three vehicles in traffic. Needs the highway extra.
name: highway
env:
  id: gym:highway_env:highway-fast-v0
  kwargs:
    config:
      controlled_vehicles: 3
      vehicles_count: 10
      observation: {type: MultiAgentObservation, observation_config: {type: Kinematics}}
      action: {type: MultiAgentAction, action_config: {type: DiscreteMetaAction}}
  metrics: {crashed: max, speed: mean}
algorithm: vdn
steps: 50k
resources: {envs: 4}
