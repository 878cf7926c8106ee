"""What brings a store of each earlier format to the next, by that earlier format's number."""

#: Finds one task without reading its siblings. A query must spell the expression the same way.
TASK_NUMBER = (
    "CASE WHEN json_valid(CAST(body AS TEXT))"
    " THEN json_extract(CAST(body AS TEXT), '$.report.arrayTaskId') END"
)
TASK_INDEX = (
    f"CREATE INDEX jobs_by_task ON jobs (array_job_id, {TASK_NUMBER})"
    " WHERE array_job_id IS NOT NULL"
)

MIGRATIONS = {
    1: f"""
{TASK_INDEX};
INSERT INTO facts VALUES ('arraysLackRecords', 1);
ALTER TABLE spells ADD COLUMN rates;
ALTER TABLE spells ADD COLUMN peak_is_exact;
ALTER TABLE spells ADD COLUMN memory_ceiling;
ALTER TABLE spells ADD COLUMN directives;
ALTER TABLE spells ADD COLUMN step_limited
""",
}
