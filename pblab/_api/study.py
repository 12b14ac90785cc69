"""Version 0.2 pickled a `Sweep` under this module's name."""

from pblab._results.sweep import Sweep as Sweep
