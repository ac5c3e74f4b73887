from sparring.config import games  # MOVED
from sparring.engines.base import Advice as Engine  # MOVED
from sparring.engines.python.engine import GymEngine  # MOVED

GYMNASIUM = GymEngine.advice  # MOVED


def engine_of(env_path: str | None) -> Engine:  # MOVED
    return games.engine_of(env_path).advice
