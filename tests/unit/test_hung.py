"""When a card that has hung the driver is asked again."""

from admit.gpu.hung import HungCards


def test_the_pause_begins_at_what_the_hang_cost_and_doubles_up_to_five_minutes():
    hung, now, pauses = HungCards(), 0, []
    for _ in range(7):
        hung.note_hang(0, now, now := now + 10)
        pauses.append(next(pause for pause in range(400) if hung.may_ask(0, now + pause)))
        now += pauses[-1]
    assert pauses == [10, 20, 40, 80, 160, 300, 300]
    hung.note_answer(0)
    hung.note_hang(0, now, now)
    assert (hung.due(now + 0.9), hung.due(now + 1)) == ([], [0])


def test_one_cards_hang_says_nothing_of_another():
    hung = HungCards()
    hung.note_hang(1, 0, 10)
    hung.note_hang(0, 10, 20)
    assert [hung.may_ask(index, 20) for index in range(3)] == [False, True, True]
    assert hung.due(30) == [1, 0]
