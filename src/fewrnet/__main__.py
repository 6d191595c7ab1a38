"""The entry point of `python -m fewrnet`."""

from fewrnet.cli import main

if __name__ == "__main__":
    main()
