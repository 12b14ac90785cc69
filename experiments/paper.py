"""All five figures of Rae, Heimel and Coolen (2000), each in a folder of its own."""

import sys

from pblab.experiments import Experiment, figure1, figure2, figure3, figure4, figure5


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    switches = [f"--{name}" for name in ("quick", "overwrite") if getattr(experiment.options, name)]
    for number, script in enumerate((figure1, figure2, figure3, figure4, figure5), 1):
        sys.argv[1:] = ["--out", str(experiment.out / f"figure{number}"), *switches]
        script.main()


if __name__ == "__main__":
    main()
