"""A GPU's results are written while the next checkpoint is scored."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from stepgrid.sweep._sinks import InBackground


def result_from(device):
    return SimpleNamespace(cells=[SimpleNamespace(provenance=SimpleNamespace(device=device))])


def test_the_sweep_goes_on_during_a_write_and_waits_for_it_before_the_next():
    results, written, may_write = (
        [result_from(f"cuda:{number}") for number in range(3)],
        [],
        threading.Event(),
    )
    slow = [lambda result: may_write.wait(60) and written.append(result)]
    with closing(InBackground(slow, has_users_code=False)) as sink:
        sink.receive(results[0])
        assert written == []
        may_write.set()
        sink.receive(results[1])
        assert written[0] is results[0]
        sink.receive(results[2])
    assert written == results


@pytest.mark.parametrize(("device", "has_users_code"), [("cpu", False), ("cuda:0", True)])
def test_otherwise_a_result_is_written_at_once(device, has_users_code):
    threads = []
    noting = [lambda _: threads.append(threading.current_thread())]
    InBackground(noting, has_users_code=has_users_code).receive(result_from(device))
    assert threads == [threading.current_thread()]


def test_a_write_that_fails_is_raised_even_if_it_is_the_last():
    sink = InBackground([lambda _: 1 / 0], has_users_code=False)
    sink.receive(result_from("cuda:0"))
    with pytest.raises(ZeroDivisionError):
        sink.close()
