from contextlib import closing

from support import until

from edge_daemon.store.cache import Cache


def test_the_least_recently_used_record_leaves_first(folder):
    with closing(Cache(5000, 100, folder / "cache.db")) as cache:
        for number in range(50):
            cache.put(str(number), bytes(900))
            assert cache.get("0")
        assert cache.bytes <= 5000
        assert not (folder / "cache.db").exists()  # writes gather, to spare the card
    with closing(Cache(5000, 100, folder / "cache.db")) as cache:
        assert [number for number in range(50) if cache.get(str(number))] == [0, 47, 48, 49]


def test_an_expired_record_is_erased_from_memory_and_disk(folder):
    with closing(Cache(5000, 100, folder / "cache.db")) as cache:
        cache.put("a", b"a person's photo")
    with closing(Cache(5000, 0.2, folder / "cache.db")) as cache:
        until(lambda: len(cache) == 0)
        assert cache.get("a") is None
    assert b"person" not in (folder / "cache.db").read_bytes()


def test_a_flipped_bit_loses_the_record(folder):
    with closing(Cache(5000, 100, file := folder / "cache.db")) as cache:
        cache.put("a", b"first")
        cache.put("b", b"second")
    file.write_bytes(file.read_bytes().replace(b"first", b"fIrst"))
    with closing(Cache(5000, 100, file)) as cache:
        assert (cache.get("a"), cache.get("b")) == (None, b"second")
