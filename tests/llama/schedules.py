"""Ways to put one text of `length` tokens through a model, none of which may change its logits."""

import random
from functools import partial

from session import CHECKPOINT, WHOLE


def at_once(session, length):
    session.open()
    session.feed(0, length)


def threads(session, length):
    for count in (2, 3, 5):
        remembers = session.open(threads=count)
        steps = 2 * remembers
        session.feed(0, length - steps)
        session.feed(length - steps, length, step=1)


def decoding(session, length):
    session.open()
    session.feed(0, length, step=1)


def uneven_batches(session, length):
    session.open()
    start = 0
    for size in (2, 17, 1, 3, 5, 4, 8, length):
        session.feed(start, min(start + size, length))
        start += size


def small_ubatch_few_logits(session, length):
    session.open(ubatch=7)
    session.decode([(0, 0, x) for x in range(length)], wanted=lambda x: x % 11 == 10)


def _interleaved(session, start, end, slots, step):
    """Texts by slot, token by token in turn."""
    for first in range(start, end, step):
        positions = range(first, min(first + step, end))
        session.decode([(slot, text, x) for x in positions for slot, text in slots.items()])


def side_by_side(session, length):
    session.open(slots=2, unified=1)
    _interleaved(session, 0, length, {0: 1, 1: 0}, step=length)


def neighbours(session, length, unified):
    """They are ahead, in step, and gone."""
    session.open(slots=3, unified=unified, ubatch=33)
    session.feed(0, 9, slot=0, text=1)
    session.decode([(0, 1, 9), *((2, 0, x) for x in range(5)), *((1, 2, x) for x in range(5))])
    _interleaved(session, 5, length - 8, {1: 2, 2: 0}, step=13)
    for x in range(length - 8, length - 4):
        session.decode([(0, 1, x - length + 18), (1, 2, x), (2, 0, x)])
    session.feed(length - 4, length, slot=2, step=2)


def out_of_order(session, end, **settings):
    """Slot 1 gets the text's later tokens in cells that come before those of its first ones."""
    session.open(slots=3, unified=1, **settings)
    session.feed(0, 7, slot=2, text=2)
    _interleaved(session, 0, end // 2, {0: 1, 1: 0}, step=5)
    session.ask("remove", 0, -1)
    session.ask("remove", 2, -1)
    session.feed(end // 2, end, slot=1, step=6)


def _finish(session, start, length, slot):
    session.feed(start, start + 2, slot, step=1)
    session.feed(start + 2, length, slot)


def holes(session, length):
    out_of_order(session, length - 8)
    _finish(session, length - 8, length, 1)


def reused_slot(session, length):
    session.open()
    session.feed(0, length // 2 + 3, text=1)
    session.ask("remove", 0, -1)
    session.feed(0, length // 2)
    _finish(session, length // 2, length, 0)


def _draft(session, slot, position, right, wrong):
    """Drafts follow a token. Returns the next position, once the wrong ones are gone."""
    kept = position + 1 + right
    session.ask("save", slot, CHECKPOINT)
    session.decode([(slot, int(x >= kept) * 3, x) for x in range(position, kept + wrong)])
    if not session.succeeds("remove", slot, kept):
        # A recurrent state cannot step back.
        session.ask("load", slot, CHECKPOINT)
        assert session.succeeds("remove", slot, position)
        session.feed(position, kept, slot)
    return kept


def speculation(session, length):
    session.open(snapshots=3)
    position = length - 16
    session.feed(0, position)
    for right, wrong in ((0, 3), (2, 1), (3, 0), (1, 2), (0, 1)):
        position = _draft(session, 0, position, right, wrong)
    session.feed(position, length)


def shared_prefix(session, length, unified):
    session.open(slots=2, unified=unified)
    session.feed(0, length // 2)
    session.ask("copy", 0, 1)
    _interleaved(session, length // 2, length - 4, {0: 1, 1: 0}, step=9)
    _finish(session, length - 4, length, 1)


def restored_in_another_slot(session, length):
    out_of_order(session, length - 8)
    session.ask("save", 1, WHOLE)
    session.feed(0, 5, slot=0, text=1)
    session.ask("load", 2, WHOLE)
    _finish(session, length - 8, length, 2)


def restored_from_a_file(session, length):
    out_of_order(session, length - 8)
    session.ask("save-file", 1, session.file)
    session.open(slots=3, unified=1)
    session.ask("load-file", 0, session.file)
    _finish(session, length - 8, length, 0)


def restored_into_holes(session, length):
    session.open(slots=3, unified=1)
    session.feed(0, length - 8)
    session.ask("save", 0, WHOLE)
    session.open(slots=3, unified=1)
    _interleaved(session, 0, 10, {0: 1, 1: 2}, step=1)
    session.ask("remove", 0, -1)
    session.ask("load", 2, WHOLE)
    _finish(session, length - 8, length, 2)


def whole_context_restored(session, length):
    out_of_order(session, length - 8)
    session.ask("save-all")
    session.open(slots=3, unified=1)
    session.ask("load-all")
    _finish(session, length - 8, length, 1)


def ring(session, length):
    """A sliding window's cache has 256 cells here, and then wraps."""
    session.open(ring=1, ubatch=24)
    session.feed(0, length - 30, step=50)
    session.feed(length - 30, length - 24, step=1)
    position = _draft(session, 0, length - 24, 1, 3)
    session.ask("save", 0, WHOLE)
    session.open(ring=1, ubatch=24)
    session.ask("load", 0, WHOLE)
    _finish(session, position, length, 0)


def at_random(session, length, seed=0):
    """What a busy server does: texts come and go, and the watched one drafts and changes slots."""
    draw = random.Random(seed)
    session.open(slots=3, unified=1 - seed % 2, ring=1, ubatch=draw.choice((18, 33, 63)))
    watched, ends = 0, [0, 0, 0]
    while ends[watched] < length - 4:
        action, other = draw.random(), (watched + draw.choice((1, 2))) % 3
        if action < 0.1 or ends[other] > length // 2:
            session.ask("remove", other, -1)
            ends[other] = 0
        elif action < 0.2 and ends[watched]:
            session.ask("save", watched, WHOLE)
            session.ask("remove", watched, -1)
            session.ask("load", other, WHOLE)
            ends[other], ends[watched], watched = ends[watched], 0, other
        elif action < 0.3 and ends[watched]:
            ends[watched] = _draft(session, watched, ends[watched], draw.randrange(3), 2)
        else:
            entries = []
            for slot in sorted({watched, other, draw.randrange(3)}):
                end = min(ends[slot] + draw.choice((1, 1, 2, 7, length // 8)), length)
                entries += [
                    (slot, (slot + 1) * (slot != watched), x) for x in range(ends[slot], end)
                ]
                ends[slot] = end
            session.decode(entries)


#: Of an encoder, which sees the whole text at once.
WITHOUT_MEMORY = {"threads": threads, "side by side": side_by_side}
SHORT = WITHOUT_MEMORY | {
    "decoding": decoding,
    "uneven batches": uneven_batches,
    "small ubatch": small_ubatch_few_logits,
    "neighbours, apart": partial(neighbours, unified=0),
    "neighbours, unified": partial(neighbours, unified=1),
    "holes": holes,
    "reused slot": reused_slot,
    "speculation": speculation,
    "shared prefix, apart": partial(shared_prefix, unified=0),
    "shared prefix, unified": partial(shared_prefix, unified=1),
    "restored in another slot": restored_in_another_slot,
    "restored from a file": restored_from_a_file,
    "restored into holes": restored_into_holes,
    "whole context restored": whole_context_restored,
}
#: For texts of some hundred tokens, since llama.cpp pads a cache to multiples of 256 cells.
LONG = {
    "ring": ring,
    "at random, unified": partial(at_random, seed=0),
    "at random, apart": partial(at_random, seed=1),
}


def differences(session, schedules, length):
    """For each schedule whose logits are not those of `at_once`, the first that differ."""
    expected = dict(session.run(at_once, length))
    assert len(set(expected.values())) > length // 2, "the logits hardly depend on the text"
    found = {}
    for name, schedule in (schedules if session.open() else WITHOUT_MEMORY).items():
        try:
            seen = session.run(schedule, length)
        except Exception as error:
            error.add_note(f"in the schedule '{name}', after {found or 'no differences'}")
            raise
        if wrong := [(position, x) for position, x in seen if x != expected[position]]:
            position, digest = wrong[0]
            found[name] = f"position {position}: {digest}, not {expected[position]}"
    return found
