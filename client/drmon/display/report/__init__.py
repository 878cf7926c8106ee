"""The usage report, as `drmon report` shows it."""
