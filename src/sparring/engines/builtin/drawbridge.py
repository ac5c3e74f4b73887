from sparring.engines.builtin.team_games import Drawbridge as Drawbridge  # MOVED
