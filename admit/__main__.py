"""`python -m admit` is the `admit` command."""

from admit.cli.main import main

if __name__ == "__main__":
    main()
