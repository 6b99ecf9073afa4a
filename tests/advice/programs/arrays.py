import numpy as np

values = np.ones(10_000_000)
print("finished", (values * 2 + np.sqrt(values)).sum())
