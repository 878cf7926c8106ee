"""Job ends and steps that no poll saw, from sacct or the jobcomp file."""
