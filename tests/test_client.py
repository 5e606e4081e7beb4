import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import REALS, fresh, run, slow, until

from edge_daemon import Client
from edge_daemon.errors import UnknownImage, Unreachable


def test_it_imports_without_numpy():
    script = "import sys; from edge_daemon import Client; print('numpy' in sys.modules)"
    assert run("-c", script, command=[sys.executable]).out == "False\n"


def test_a_deadline_passes_and_the_client_still_works(folder, start):
    with Client(f"ipc://{folder}/query", timeout=0.5) as client:
        with pytest.raises(Unreachable):
            client.ping()
        start()
        assert client.ping()["ok"]


def test_it_outlives_a_restart_and_resends_what_the_daemon_forgot(start):
    daemon = start(cache_on_disk=False)
    first = daemon.client.classify(fresh())
    daemon.process.kill()
    daemon.process.wait()
    with ThreadPoolExecutor() as pool:
        again = pool.submit(daemon.client.classify, image_id=first["image_id"])
        daemon.start()
    assert again.result() == first
    with pytest.raises(UnknownImage):
        daemon.client.classify(image_id="0" * 64)


def test_several_boards_share_the_load_and_one_may_die(start):
    boards = [start("a"), start("b")]
    with Client([board.endpoint for board in boards]) as client, ThreadPoolExecutor(4) as pool:
        list(pool.map(client.classify, [fresh() for _ in range(60)]))
        assert min(board.client.status()["extractions"] for board in boards) >= 10

        elsewhere = boards[1].client.submit(fresh())  # this client never saw the bytes
        assert all(client.classify(image_id=elsewhere)["ok"] for _ in range(4))

        replies = pool.map(client.classify, [slow() for _ in range(30)])
        until(lambda: boards[0].client.status()["queue"]["requests"])
        boards[0].process.kill()
        assert sum(reply["ok"] for reply in replies) == 30


@pytest.mark.parametrize("maker", ["Client()", "Detector()"])
def test_it_works_on_both_sides_of_a_fork(folder, start, maker):
    if maker == "Client()":
        start()
    script = f"""if True:
        import os, signal, sys
        from edge_daemon import Client, Detector
        api = {maker}
        first = api.classify(sys.argv[1])["p_fake"]
        child = os.fork()
        signal.alarm(60)
        assert api.classify(sys.argv[1])["p_fake"] == first
        api.close()
        sys.exit(os.wait()[1] if child else 0)
    """
    run("-c", script, REALS[0], command=[sys.executable])
