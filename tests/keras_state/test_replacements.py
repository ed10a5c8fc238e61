import threading

from gantrain._keras.patches import patched


class Base:
    value = "inherited"


class Owner(Base):
    own = "own"


def test_attributes_come_back_as_they_were_and_inherited_ones_stay_inherited():
    with patched((Owner, "value", 1), (Owner, "own", 2)), patched((Owner, "own", 3)):
        assert (Owner.value, Owner.own) == (1, 3)
    assert (Owner.own, "value" in vars(Owner)) == ("own", False)


def test_the_first_thread_to_start_may_be_the_first_to_end():
    entered, left, seen = threading.Event(), threading.Event(), []

    def second():
        with patched((Owner, "own", "second")):
            entered.set()
            left.wait(30)
            seen.append(Owner.own)

    thread = threading.Thread(target=second)
    with patched((Owner, "own", "first")):
        thread.start()
        entered.wait(30)
    left.set()
    thread.join()
    assert (seen, Owner.own) == (["second"], "own")
