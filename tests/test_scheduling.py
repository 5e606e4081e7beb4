"""Admission and the workers, with no daemon."""

import threading
from functools import partial

import pytest

from edge_daemon.daemon.admission import OVERHEAD, Admission, Ticket
from edge_daemon.daemon.workers import Job, Priority, Workers
from edge_daemon.errors import Busy

MB = 2**20


def test_a_client_leaves_room_for_the_others():
    admission, held = Admission(100 * MB), []
    with pytest.raises(Busy):
        for _ in range(100):
            held.append(ticket := Ticket(admission, "greedy"))
            ticket.hold(10 * MB - OVERHEAD)
    assert admission.bytes == 50 * MB
    Ticket(admission, "other").hold(40 * MB)
    for ticket in held * 2:
        ticket.release()
    assert (admission.requests, admission.bytes) == (1, 40 * MB + OVERHEAD)


def test_a_request_that_is_alone_may_grow_past_the_capacity_and_a_refused_one_holds_nothing():
    admission = Admission(MB)
    first, second = Ticket(admission, 1), Ticket(admission, 2)
    for size in (MB, 5 * MB):
        first.hold(size)
    with pytest.raises(Busy):
        second.hold(0)
    assert (admission.requests, admission.bytes) == (1, 5 * MB + OVERHEAD)


def test_urgent_work_goes_first_clients_take_turns_and_a_job_runs_once():
    workers, gate, order = Workers("test", 1), threading.Event(), []
    workers.put(Job(gate.wait))
    jobs = {name: Job(partial(order.append, name)) for name in ("later", "promoted", "a1", "a2", "b1")}
    for name in ("later", "promoted"):
        workers.put(jobs[name], Priority.SUBMITTED)
    for name in ("a1", "a2", "b1", "promoted"):
        workers.put(jobs[name], Priority.LIVE, name[0])
    gate.set()
    jobs["later"].future.result(30)
    assert order == ["a1", "b1", "promoted", "a2", "later"]


def test_a_failure_reaches_its_caller_and_the_worker_lives_on():
    workers = Workers("test", 1)
    with pytest.raises(ZeroDivisionError):
        list(workers.map(lambda n: 1 / n, [1, 0]))
    assert list(workers.map(abs, [-1, -2])) == [1, 2]
