"""Which waiting pictures a free lane takes."""

import numpy as np

from labelport.runtime.engine.backlog import Backlog, Job, Kind
from labelport.runtime.picture import Picture

PHOTO, PHONE_PHOTO = 500 * 375, 4032 * 3024


def add(backlog, pixels, count=1):
    pictures = [Picture(np.zeros(1, np.uint8), pixels)] * count
    backlog.add(Job(pictures, set(), np.zeros(count, np.uint8), 0, print))


def pixels_in(batch):
    return [each.pixels for job, at in batch.shares for each in job.pictures[at]]


def test_large_pictures_leave_two_lanes_to_ordinary_ones_and_share_no_batch_with_them():
    backlog, running = Backlog(batch=64, lanes=5), []
    for _ in range(5):
        add(backlog, PHONE_PHOTO)
        running.append(backlog.take())
    assert running[3:] == [None, None]
    add(backlog, PHOTO)
    assert pixels_in(backlog.take()) == [PHOTO]
    backlog.finish(running[0])
    assert pixels_in(backlog.take()) == [PHONE_PHOTO] * 2


def test_a_flood_of_ordinary_pictures_does_not_starve_a_large_one():
    backlog = Backlog(batch=8, lanes=2)
    add(backlog, PHOTO, 100)
    add(backlog, PHONE_PHOTO)
    assert [pixels_in(backlog.take()) for _ in range(2)] == [[PHOTO] * 8, [PHONE_PHOTO]]
    assert backlog.is_full


def test_beside_two_small_batches_pictures_wait_for_a_lane_to_end_or_for_a_fuller_batch():
    backlog, running = Backlog(batch=64, lanes=5), []
    for _ in range(3):
        add(backlog, PHOTO)
        running.append(backlog.take())
    assert running[2] is None
    add(backlog, PHOTO, 15)
    assert backlog.take().kind is Kind.FULLER_BATCH
    add(backlog, PHOTO)
    assert backlog.take() is None
    backlog.finish(running[0])
    assert pixels_in(backlog.take()) == [PHOTO]
