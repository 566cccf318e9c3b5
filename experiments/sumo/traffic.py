"""A rule for the lights of any sumo/ network."""


class LongestQueue:
    """Gives green to the phase that lets the most halted vehicles go."""

    def reset(self, env):
        self.lights = env.unwrapped.env.traffic_signals

    def act(self, observations, infos):
        return {name: longest_queue(self.lights[name]) for name in observations}


def longest_queue(light):
    lanes = light.sumo.trafficlight.getControlledLanes(light.id)  # one for each letter of a phase

    def halted(phase):
        served = {lane for lane, colour in zip(lanes, phase.state, strict=True) if colour in "Gg"}
        return sum(map(light.sumo.lane.getLastStepHaltingNumber, served))

    queues = [halted(phase) for phase in light.green_phases]
    return queues.index(max(queues)) if any(queues) else light.green_phase
