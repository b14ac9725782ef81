import pytest

from tests.support.fresh_python import printed_by

pytestmark = pytest.mark.slow

EMBEDDED = """
    import gc, weakref
    from pi_rpc.types.collector import allow_collector_tuning, collector_paused

    class Session:
        def __init__(self):
            self.cycle = self
            with collector_paused():
                self.entries = [[] for _ in range(60_000)]
    """
SESSIONS = EMBEDDED + "allow_collector_tuning()"
IMPORTED = """
    with collector_paused(for_imports=True):
        imports = [[] for _ in range(200_000)]
    """


def test_the_collector_of_a_program_that_embeds_us_is_left_alone():
    loading = "gc.disable = gc.freeze = gc.collect = None; print(len(Session().entries))"
    assert printed_by(EMBEDDED, loading) == "60000"


def test_a_large_load_is_not_searched():
    loading = """
        gc.collect()
        gc.callbacks.append(lambda *_: print("searched"))
        session, later = Session(), [[] for _ in range(100)]
        gc.callbacks.clear()
        print(gc.isenabled())
        """
    assert printed_by(SESSIONS, IMPORTED, loading) == "True"


def test_an_ordinary_search_skips_the_imports_and_a_large_load():
    loading = """
        session = Session()
        print(any(each is imports or each is session.entries for each in gc.get_objects()))
        """
    assert printed_by(SESSIONS, IMPORTED, loading) == "False"


def test_a_closed_session_is_freed_once_the_process_is_idle():
    closing = """
        import threading
        from pi_rpc.types import collector

        collector._IDLE_SECONDS, freed = 0.05, threading.Event()
        session = Session()
        weakref.finalize(session, freed.set)
        del session
        collector.collect_when_idle()
        print(freed.wait(60))
        """
    assert printed_by(SESSIONS, IMPORTED, closing) == "True"


def test_short_lived_objects_cause_no_search_even_after_a_large_load():
    building = """
        session = Session()
        gc.callbacks.append(lambda *_: print("searched"))
        with collector_paused(short_lived=True):
            outline = [[] for _ in range(60_000)]
        gc.callbacks.clear()
        print(gc.isenabled())
        """
    assert printed_by(SESSIONS, IMPORTED, building) == "True"


@pytest.mark.parametrize(("garbage", "searches"), [(600_000, False), (3_000_000, True)])
def test_short_lived_objects_cause_a_search_only_of_a_far_larger_heap(garbage, searches):
    building = f"""
        closed, searches = [float(n) for n in range({garbage})], []
        gc.callbacks.append(lambda _, search: searches.append(search["generation"]))
        with collector_paused(short_lived=True):
            outline = [[] for _ in range(60_000)]
        print(2 in searches)
        """
    assert printed_by(SESSIONS, IMPORTED, building) == str(searches)


def test_closed_sessions_do_not_pile_up():
    loading = (
        "print(sum(each() is not None for each in [weakref.ref(Session()) for _ in range(9)]))"
    )
    assert int(printed_by(SESSIONS, loading)) <= 2


def test_objects_that_a_host_froze_stay_frozen():
    loading = "gc.freeze(); Session(); print(gc.get_freeze_count() > 1000)"
    assert printed_by(SESSIONS, loading) == "True"


def test_a_pause_that_begins_as_another_ends_leaves_the_collector_on():
    racing = """
        other, is_enabled = collector_paused(), gc.isenabled
        other.__enter__()
        gc.isenabled = lambda: (is_enabled(), other.__exit__(None, None, None))[0]
        Session()
        print(is_enabled())
        """
    assert printed_by(SESSIONS, racing) == "True"
