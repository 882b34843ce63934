"""A user's code may end while another thread is halfway through a lookup that is being followed."""

import os

from stepgrid.users_code import following_reads


def test_a_use_of_the_environment_outlasts_the_code_that_was_followed(monkeypatch):
    monkeypatch.setenv("ALPHA", "1")
    with following_reads("some code", print):
        read, write = os.environ.__getitem__, os.environ.__setitem__
    assert read("ALPHA") == "1"
    write("ALPHA", "2")
    assert os.environ["ALPHA"] == "2"
