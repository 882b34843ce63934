"""Measures of users' own sentences, questions and words."""
