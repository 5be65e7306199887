"""`python -m soundfence.experiments.cli`, for launchers such as torchrun."""

from . import main

if __name__ == "__main__":
    main()
