"""Labels that are vectors: 35,116 named subjects, labels with no rows, and the time of a fit."""
