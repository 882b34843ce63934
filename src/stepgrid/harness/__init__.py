"""lm-eval's tasks. Its own code defines their prompts, filters and metrics; only scoring is ours."""
