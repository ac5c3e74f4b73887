"""`python -m sparring`."""

import sys

from sparring.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
