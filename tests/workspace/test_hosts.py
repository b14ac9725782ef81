from pi_rpc.workspace.hosts import is_this_machine


def test_this_machine_is_known_by_all_its_names():
    own = [
        "localhost",
        "localhost.",
        "a.localhost",
        "127.0.0.2",
        "::1",
        "::ffff:127.0.0.1",
        "0.0.0.0",
    ]
    others = ["localhost.example", "notlocalhost", "127.0.0.1.example", "192.0.2.1", "2001:db8::1"]
    assert list(filter(is_this_machine, own + others)) == own
