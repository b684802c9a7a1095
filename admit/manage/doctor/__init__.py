"""The checks of `admit doctor`. Each problem comes with its fix."""
