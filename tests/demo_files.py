"""Unity's recordings as they are stored, to hold the built-in scenes and the pairing to."""

from sparring.demos.framing import read_file
from sparring.demos.recording import decode_file, open_decoder
from tests.reference_data import reference


def read_demo(name):
    """One of the reference data's `unity/demos`, record for record.

    In the ball recordings and Basic's, action `t` answers observation `t`. In Hallway's and GridWorld's it led to it.
    """
    file = read_file(reference(f"unity/demos/{name}.demo"))
    return decode_file(file, open_decoder(file))
