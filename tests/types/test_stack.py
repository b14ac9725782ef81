import resource

import pytest

from pi_rpc.types.stack import call_with_roomy_stack


def test_it_passes_on_the_result_or_the_error():
    assert call_with_roomy_stack(lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        call_with_roomy_stack(lambda: 1 / 0)


def test_deep_calls_do_not_allocate_the_stack_again_and_again():
    def descend(depth):
        return depth and descend(depth - 1)

    def page_faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(1000):
            descend(500)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert call_with_roomy_stack(page_faults) < 1000  # Python 3.11 otherwise has about 10,000.
