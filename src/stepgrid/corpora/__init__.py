"""Reading users' tables, text and token files; cutting windows; corrupting spans. Internal."""
