"""Work on threads stays in order and within its memory."""

from rdfs.core.compute.parallel import parallel_map


def test_large_items_are_not_worked_on_together():
    started = []

    def work(item):
        started.append(item)
        return item

    for item in parallel_map(work, range(6), times=4, share_of=lambda _: 0.6):
        assert started == list(range(item + 1))
