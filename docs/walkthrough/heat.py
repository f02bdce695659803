"""Heat spreading over a plate, in ordinary NumPy."""

import numpy as np
from numpy.typing import NDArray

plate: NDArray[np.float64] = np.zeros((500, 500))
plate[0, :] = 100.0
for _ in range(400):
    around = np.roll(plate, 1, 0) + np.roll(plate, -1, 0) + np.roll(plate, 1, 1) + np.roll(plate, -1, 1)
    plate = plate + 0.2 * (around - 4 * plate)
print(f"{plate.std():.6f}")
