"""`python -m unbraid.coda`."""

from unbraid.coda.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
