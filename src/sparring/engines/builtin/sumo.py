from sparring.engines.builtin.team_games import RADIUS as RADIUS, Sumo as Sumo  # noqa  # MOVED
