import jr2_trio

from .surface import current, pinned


def test_all_that_a_release_offered_is_still_there():
    assert sorted(pinned() - current()) == []


def test_nothing_is_offered_by_accident():
    assert sorted(current() - pinned()) == [], "if these are meant as promises, run `python -m tests.release.surface`"


def test_the_export_list_is_what_can_be_loaded():
    assert sorted(jr2_trio.__all__) == sorted(name for names in jr2_trio._HOMES.values() for name in names)
