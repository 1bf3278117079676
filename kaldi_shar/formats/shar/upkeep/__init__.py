"""Changing a set over the years: appending, removing, and the history that undoing and open readers rely on."""
