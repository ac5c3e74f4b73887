import sys

from tests.fake_godot.game import play

play(sys.argv[1:])
