"""The Python API: `MonitoringSession`, and its counterpart for asyncio."""
