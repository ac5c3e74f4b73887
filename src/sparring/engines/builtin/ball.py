"""3DBall and 3DBallHard: tilt a cube so that the ball stays on top of it."""

import numpy as np

from sparring.engines.builtin.ball_physics import X, Y, Z, move_balls, turn
from sparring.engines.builtin.parameters import Parameter
from sparring.engines.builtin.scene import FrameStack, Ledger
from sparring.ops.compiled import kernel
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, Actions, Array

AGENTS = 12
DEGREES_A_TICK = 2.0  # at full action
MAX_TILT = 0.25  # a quaternion component: about 29 degrees
START_DEGREES, START_SPREAD, START_HEIGHT = 10.0, 1.5, 4.0
LOWEST, WIDEST = -2.0, 3.0  # beyond these the ball has fallen
BALANCE_REWARD, FALL_REWARD = 0.1, -1.0
HARD_FRAMES = 9


class Ball:
    """The agent sees the cube's tilt, and the ball's position and velocity."""

    behavior = "3DBall"
    spec = BehaviorSpec((Sensor("VectorSensor_size8", (8,)),), continuous=2)
    decision_period = 5
    max_step = 5000

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.count = AGENTS * copies
        self._rng = rng
        self._mass = Parameter("mass", 1.0, lowest=1e-7, highest=1e9)  # cancels out of the motion
        self._scale = Parameter("scale", 1.0, lowest=0.01, highest=100)  # the ball's diameter
        self._gravity = Parameter("gravity", 9.81, lowest=-1000, highest=1000)
        self.parameters = {each.name: each for each in (self._mass, self._scale, self._gravity)}
        self.rotation = np.zeros((self.count, 4))
        self.position, self.velocity, self.spin = np.zeros((3, self.count, 3))
        self.radius = np.zeros(self.count)

    def begin(self, agents: Array) -> None:
        _drop_balls(agents, self._rng.uniform(-1, 1, (len(agents), 4)), self.rotation, self.position)
        self.velocity[agents] = 0  # Unity's script leaves the spin as it is.
        self._size_balls(agents)

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        state = np.concatenate([self._tilt(), self.position, self.velocity], axis=1, dtype=np.float32)
        return [state[agents]]

    def masks(self, agents: Array) -> Array:
        return np.ones((len(agents), 0), bool)

    def act(self, actions: Actions, ledger: Ledger) -> None:
        _tilt_and_judge(actions.continuous, self.rotation, self.position, ledger.reward, ledger.ending)

    def advance(self, ledger: Ledger) -> None:
        # Unity sets gravity for the whole scene when the parameter arrives, and never draws it again.
        move_balls(self.rotation, self.position, self.velocity, self.spin, self.radius, self._gravity.value)

    def _size_balls(self, agents: Array) -> None:
        for agent in agents:
            self.radius[agent] = self._scale.draw() / 2

    def _tilt(self) -> Array:
        """[A, 2] the quaternions' z and x."""
        return self.rotation[:, Z::-2]


class HardBall(Ball):
    """The agent sees no velocity, but a history of positions and tilts."""

    behavior = "3DBallHard"
    spec = BehaviorSpec(
        (
            Sensor("StackingSensor_size9_ObservableAttribute:Ball3DHardAgent.PositionDelta", (27,)),
            Sensor("StackingSensor_size9_ObservableAttribute:Ball3DHardAgent.Rotation", (18,)),
        ),
        continuous=2,
    )

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        super().__init__(rng, copies)
        self._positions = FrameStack(self.count, HARD_FRAMES, 3)
        self._tilts = FrameStack(self.count, HARD_FRAMES, 2)

    def begin(self, agents: Array) -> None:
        super().begin(agents)
        self._positions.clear(agents)
        self._tilts.clear(agents)

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        positions = self._positions.push(agents, self.position[agents])
        return [positions, self._tilts.push(agents, self._tilt()[agents])]

    def _size_balls(self, agents: Array) -> None:
        """Each ball keeps the size of its first episode."""
        super()._size_balls(agents[self.radius[agents] == 0])


@kernel
def _drop_balls(agents: Array, chance: Array, rotation: Array, position: Array) -> None:
    """Tilt the cubes and hold the balls above them. `chance` is [agents, 4], uniform in [-1, 1]."""
    for row, agent in enumerate(agents):
        cube, ball = rotation[agent], position[agent]
        cube[0], cube[1], cube[2], cube[3] = 0.0, 0.0, 0.0, 1.0
        turn(cube, X, START_DEGREES * chance[row, 0])
        turn(cube, Z, START_DEGREES * chance[row, 1])
        ball[X], ball[Y], ball[Z] = START_SPREAD * chance[row, 2], START_HEIGHT, START_SPREAD * chance[row, 3]


@kernel
def _tilt_and_judge(action: Array, rotation: Array, position: Array, reward: Array, ending: Array) -> None:
    for agent in range(len(action)):
        cube, ball = rotation[agent], position[agent]
        for column, axis in enumerate((Z, X)):
            degrees = DEGREES_A_TICK * min(max(action[agent, column], -1.0), 1.0)
            if (degrees > 0 and cube[axis] < MAX_TILT) or (degrees < 0 and cube[axis] > -MAX_TILT):
                turn(cube, axis, degrees)
        if ball[Y] < LOWEST or abs(ball[X]) > WIDEST or abs(ball[Z]) > WIDEST:
            reward[agent], ending[agent] = FALL_REWARD, TERMINATED
        else:
            reward[agent] = BALANCE_REWARD
