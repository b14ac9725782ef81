from pi_rpc.session.summary_prompts import file_operations, flatten
from tests.support.histories import assistant, call, result


def test_the_summariser_sees_both_ends_of_a_long_result():
    output = f"collected 9 items{'.' * 50_000}1 failed, 8 passed"
    text = flatten([assistant(call("a", "bash")), result("a", output)])
    assert "collected 9 items" in text
    assert text.endswith("1 failed, 8 passed")
    assert len(text) < 2200


def test_a_failed_call_lists_no_file_unless_it_may_have_changed_it():
    def used(tool, path, error=None):
        answer = result("same_id", error or "ok") | {"isError": bool(error)}
        return [assistant(call("same_id", tool, path=path)), answer]

    messages = [
        *used("read", "missing", "There is no such file."),
        *used("read", "seen"),
        *used("edit", "seen", "The old text was not found."),
        *used("write", "cut", "Stopped while it ran. It may have done part of its work."),
        assistant(call("same_id", "read", path="unanswered")),
    ]
    files = file_operations(messages, [])
    assert (files.read_files, files.modified_files) == (["seen"], ["cut"])


def test_the_files_that_a_child_changed_are_listed_even_if_it_failed():
    answer = result("a", "It failed.") | {"isError": True, "details": {"changedFiles": ["x.py"]}}
    files = file_operations([assistant(call("a", "agent", task="Go")), answer], [])
    assert files.modified_files == ["x.py"]
