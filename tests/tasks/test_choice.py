import pytest

from selfinstruct import Example
from tests.support import task
from tests.tasks.helpers import stated

CHOICE = task(inputs=["question"], options="choices")
TREES = ("oak", "birch", "silver fir", "larch")
SUMS = ("$15", "30", "4.5", "120", "7", "8", "9", "10", "11", "0")


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("b", "B"),
        ("b)", "B"),
        ("b. birch", "B"),
        ("**B**", "B"),
        ("B. birch\n\nIts bark peels.", "B"),
        ("B) birch, whose bark peels", "B"),
        ("Birch", "B"),
        ("Birch. The oak is darker.", "B"),
        ("The answer is (b).", "B"),
        ("The answer is b because it peels.", "B"),
        ("I would go with option c.", "C"),
        ('{"answer": "c", "why": "A is wrong"}', "C"),
        ("<answer>d</answer>", "D"),
        (r"$\boxed{\text{C}}$", "C"),
        (r"The final answer is $\boxed{\textbf{(C)}}$", "C"),
        ("The answer is $C$.", "C"),
        ("**Answer:** A", "A"),
        ("Answer:\n\nA. oak", "A"),
        ("The answer is a.", "A"),
        ("正确答案为：B", "B"),
        ("所以选择C项。", "C"),
        ("정답은 C입니다.", "C"),
        ("The bark peels, so it is the birch.", "B"),
        ("Only one of them sheds its needles. That tree is the larch.", "D"),
        ("It sheds its needles, which corresponds to option D. They grow back in spring.", "D"),
        ("Option B fits. Its bark peels.", "B"),
        ("B fits best.", "B"),
        ("B is correct.", "B"),
        ("The best fit is B.", "B"),
        ("The answer is a little unclear, but I pick C.", "C"),
        ("The answer is (A). Wait, the oak keeps no needles. The answer is (C).", "C"),
        ("The answer is (B). This answer is better than (C).", "B"),
        ("B. birch\n\nThe others:\nA. oak is dark.\nC. silver fir has needles.", "B"),
        ("A. oak\nDark.\nB. birch\nWhite.\nC. silver fir\nGreen.\n\nSo the white one is:\n\nB. birch", "B"),
        ("A. oak: no.\nB. birch: yes.\nThe answer is B.", "B"),
        ("A is too dark.\nFinal answer: the forester should plant the white tree, option B.", "B"),
        ("(A) is dark.\nAnswer: The tree on the hill must be the larch.", "D"),
        ("The answer is not among the options. The closest option is (C).", "C"),
        ("It peels. The answer is (B).\n\nTo summarize the answers:\n1. The answer is (A).", "B"),
        ("It peels. The answer is (B).\n\nHere are the answers to the earlier questions: the answer is (A).", "B"),
        ("Answers to the previous questions:\nThe answer is (A).\n\nThis one peels. The answer is (B).", "B"),
        ("The answer is (A).\n\nThe answer is (D).\n\nThe answer is (B).", "B"),
        ("It peels. The answer is (B).\n\nFinal Answer: The answer is (D).", "B"),
        ("It peels. The answer is (B).\n\nFinal Answer: The answer is (A), (C), and (D).", "B"),
        ("The answer is (B).\n\nFinal Answer: D", "D"),
        ("The answer is B, C has needles.", "B"),
        # No choice is made.
        ("The answer is (A, C).", None),
        ("The answer is:\nA. oak\nD. larch", None),
        ("Suppose we stand by the one that is the oak." + " We would see leaves on it." * 15, None),
        ("Plan B was to fell it. We then need the age of the", None),
        ("Vitamin C is found in the needles. Next consider the", None),
        ("The tree was kept at 20 °C.", None),
        ("It holds a charge of 3 C.", None),
        ("So D = 2r, and then", None),
        ("Thus, C is the circumference, and we need the radius.", None),
        ("(a) The height is found first. (b) The girth follows from", None),
        ("The oak is common here. To decide, we need to know the", None),
        ("Let us see.\n(A) The oak is a broadleaf that", None),
        ("Option A: this is dark.\nOption B: this is white.", None),
        ("Option A is too dark.", None),
        ("It may be the oak. Final answer: none of these.", None),
        ("It is like a larch. The answer is E.", None),
        ("The larch is close.\nAnswer: it cannot be determined.", None),
        ("Final answer: it could be (A) or (C).", None),
    ],
)
def test_options_in_words(response, answer):
    assert stated(CHOICE, response, TREES) == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("30", "B"),
        ("The answer is 15.", "A"),
        ("The answer is 4.5 hours.", "C"),
        ("The answer is 15 + 15 = 30.", "B"),
        ("We double 15. That makes 30 pens.", "B"),
        ("We double the 15 that she has in the box:\n2 x 15 = 30 pens", "B"),
        ("We double the 15 that she has in the box:\n2 x 15 = 30 and", None),
        ("The answer is I.", "I"),
        ("The answer is (J) 0.", "J"),
        ("I think the answer is 300.", None),
        ("The answer is -7.", None),
        ("So 30 pens are in each of the boxes that we have yet to count.", None),
        ("There are 120 in all, so it is 30. Then we take away the", None),
        ("The current I is found from the field H, at 9 J/mol.", None),
    ],
)
def test_options_that_are_numbers(response, answer):
    assert stated(CHOICE, response, SUMS) == answer


def test_a_letter_inside_an_options_text_is_no_letter():
    assert stated(CHOICE, "The answer is vitamin A.", ("vitamin C", "vitamin A")) == "B"
    assert stated(CHOICE, "The answer is A and B.", ("salt", "sand", "A and B")) == "C"


def test_options_may_differ_only_in_case():
    assert stated(CHOICE, "The answer is Co.", ("CO", "Co")) == "B"


def test_options_may_be_their_own_letters():
    assert stated(CHOICE, "I think the answer is (K).", tuple("ABCDEFGHIJKLMNOPQRSTUVWXYZ")) == "K"


def test_a_response_that_was_cut_off_must_state_its_choice():
    assert stated(CHOICE, "One candidate is the birch.", TREES) == "B"
    assert stated(CHOICE, "One candidate is the birch.", TREES, "length") is None
    assert stated(CHOICE, "The answer is B, as its bark", TREES, "length") == "B"
    assert stated(CHOICE, "B", TREES, "length") == "B"


@pytest.mark.parametrize("cell", ["B", "b", "(B)", "b)", "[B]", "B.", "Option B", "Birch", "B) birch", "(b) Birch"])
def test_a_label_as_published(cell):
    assert CHOICE.read_label(cell, TREES) == "B"


@pytest.mark.parametrize("cell", ["E", "2", "B) oak", "elm"])
def test_a_label_that_names_no_option(cell):
    with pytest.raises(ValueError, match="one of the 4 options"):
        CHOICE.read_label(cell, TREES)


def test_a_label_that_is_an_options_number():
    numbered = task(inputs=["question"], options="choices", first_option=1)
    assert [numbered.read_label(cell, TREES) for cell in ("2", "2.0", "B")] == ["B"] * 3


def test_either_letter_of_a_repeated_option_is_right():
    options = ("elm", "ash", "elm")
    label = CHOICE.read_label("elm", options)
    assert [CHOICE.is_right(letter, label) for letter in ("A", "B", "C", None)] == [True, False, True, False]
    assert CHOICE.shown_label(label) == "A"
    assert CHOICE.wrong_labels(Example("x", {}, label, options=options)) == ["B"]


@pytest.mark.parametrize("labels", [["(A)", "(B)", "(C)"], ["A", "B", "C"], ["a", "b", "c"]])
@pytest.mark.parametrize("response", ["B", "(b)", "Answer: **B**", "It is a sum of a few parts, so B."])
def test_classes_that_are_letters(labels, response):
    lettered = task(inputs=["input"], labels=labels)
    assert stated(lettered, response) == lettered.read_response(response).predicted_last_word == labels[1]
    assert lettered.read_label("(B)", ()) == lettered.read_label("b", ()) == labels[1]
