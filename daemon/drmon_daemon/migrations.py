"""What brings a store of each earlier format to the next, by that earlier format's number."""

MIGRATIONS = {
    1: """
ALTER TABLE spells ADD COLUMN rates;
ALTER TABLE spells ADD COLUMN peak_is_exact;
ALTER TABLE spells ADD COLUMN memory_ceiling;
ALTER TABLE spells ADD COLUMN directives
""",
}
