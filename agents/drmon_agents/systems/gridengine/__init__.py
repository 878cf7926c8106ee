"""Grid Engine: Son of Grid Engine, Sun 6.2, Univa/Altair 8 and Open Cluster Scheduler 9."""
