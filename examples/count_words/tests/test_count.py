from count_words import count, count_keywords


def test_count():
    assert count(" one  two\nthree") == 3


def test_count_keywords():
    assert count_keywords("The name of a wheel") == 2
