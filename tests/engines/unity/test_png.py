import io

import numpy as np
import pytest
from PIL import Image

from sparring.engines.unity.records import decode_png


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
@pytest.mark.parametrize("side", [7, 200])  # The larger is written as several chunks of pixels.
def test_pixels_are_those_that_pillow_reads(mode, side):
    rng = np.random.default_rng(0)
    slopes = rng.integers(9, size=(side, side + 3, 3)).cumsum(axis=0).cumsum(axis=1).astype(np.uint8)
    Image.fromarray(slopes).convert(mode).save(file := io.BytesIO(), "PNG")

    planes = decode_png(file.getvalue(), (3, side, side + 3), ())

    np.testing.assert_array_equal(np.moveaxis(planes, 0, 2), Image.open(file).convert("RGB"))
