"""Jobs with known faults, and healthy ones, on a real batch system."""
