"""`python -m unbraid.sepclr`."""

from unbraid.sepclr.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
