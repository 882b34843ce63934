"""Settings for Hypothesis."""

from hypothesis import HealthCheck, settings

# For a test whose examples all write to the same tmp_path.
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
