from sparring.engines.builtin import walks

CELLS, GOAL_REWARDS, START = walks.CELLS, walks.GOAL_REWARDS, walks.START  # MOVED
MOVES = walks.BASIC_MOVES  # MOVED
Basic = walks.Basic  # MOVED
