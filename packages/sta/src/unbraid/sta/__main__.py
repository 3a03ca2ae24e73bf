"""`python -m unbraid.sta`."""

from unbraid.sta.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
