import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from selfinstruct import Example
from selfinstruct.tasks.answers import symbolic
from tests.support import task
from tests.tasks.helpers import stated

MATH = task("math")


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"\boxed{-\dfrac{1}{8}}", "-0.125"),
        (r"The answer is $\frac{-2}{3}$.", "-2/3"),
        (r"So we get \boxed{\tfrac 3 4}", "0.75"),
        ("The answer is 2 3/4 cups.", "2.75"),
        ("The answer is 2¾.", "2.75"),
        (r"The answer is $\boxed{1\frac{1}{2}}$.", "1.5"),
        ("The answer is 1.5e-3.", "0.0015"),
        ("The answer is 3 x 10^4 metres.", "30000"),
        (r"Answer: $2.5 \times 10^{-2}$ grams", "0.025"),
        ("The answer is $1.2 million.", "1200000"),
        ("The answer is 3^4.", "81"),
        ("The answer is 5².", "25"),
        (r"\boxed{5!}", "120"),
        ("The answer is 3 + 4.", "7"),
        ("The answer is forty-two.", "42"),
        ("Answer: Two hundred and five apples", "205"),
        ("There are 9. The answer is one of the larger ones.", "9"),
        (r"\boxed{12 \text{ cm}^2}", "12"),
        ("The area is 12 cm^2.", "12"),
        ("The answer is 5 m/s.", "5"),
        ("The answer is 5kg.", "5"),
        ("The answer is 18 a day.", "18"),
        ("The answer is $18/hour.", "18"),
        (r"\boxed{18 dollars}", "18"),
        (r"\boxed{\text{18 dollars}}", "18"),
        (r"\boxed{\textbf{18}}", "18"),
        (r"\boxed{25\%}", "25"),
        (r"\boxed{90^\circ}", "90"),
        (r"The answer is $90^\circ$.", "90"),
        (r"\boxed{x = 6}", "6"),
        ("The answer is x = 6.", "6"),
        ("The answer is **6**", "6"),
        ("She has **6**", "6"),
        ("Final Answer: He reads 40 pages in 2 days.", "40"),
        ("Final Answer: After 3 years, the 2 trees are 14 feet tall.", "14"),
        ("**Final Answer:** The cost of 5 books is $40.", "40"),
        ("Final answer: Since there are 3 boxes, she has 36 eggs.", "36"),
        ("### Final Answer\nShe makes a profit of $30 in 6 weeks.", "30"),
        ("Final Answer: She has 4 + 5 = 9 left after 2 days.", "9"),
        ("Final Answer: 6 red + 2 blue = 8 balls", "8"),
        ("Final Answer: 95 minutes = 1 hour and 35 minutes", "95"),
        ("The answer is 12 because 24 / 12 = 2.", "12"),
        ("Answer: She starts with 5 pens.\nShe buys 3 more.\nSo she has 8 pens.", "8"),
        ("So she saves 30 dollars over 6 weeks.", "30"),
        ("He drops 3 when he trips, leaving 7 - 3 = 4 balls.", "4"),
        ("They weigh 19 kg (7 + 12).", "19"),
        ("We cannot know the tax, but without it she pays 20.", "20"),
        ("The answer is 3. Combining all the answers, 3 + 5 = 8. The answer is 8.", "8"),
        ("Final Answer: She has 4 or 5 left.", None),
        ("She has 4 pens. There is not enough information to say more.", None),
        ("It is impossible to determine the cost of the 3 pens.", None),
        ("She has 4 pens.\nAnswer: unknown", None),
        ("She has 4 pens, so the answer is not possible to determine.", None),
    ],
)
def test_stated_number(response, answer):
    assert stated(MATH, response) == answer


@pytest.mark.parametrize(
    ("label", "right", "wrong"),
    [
        (r"3\sqrt{2}", r"\sqrt{18}", "3"),
        (r"3\sqrt{2}", "3√2", "4.24"),
        (r"\frac{\sqrt{3}}{2}", r"\dfrac{\sqrt3}{2}", r"\frac{\sqrt{2}}{3}"),
        (r"2\pi", "2π", "2"),
        (r"\frac{\pi}{2}", "pi/2", r"\pi"),
        (r"1 + \sqrt{5}", r"\sqrt{5} + 1", "1"),
        ("x^2 + 2x + 1", "(x + 1)^2", "x^2 + 1"),
        ("p - q", "-q + p", "q - p"),
        ("6 - 5i", "-5i + 6", "6"),
        (r"\left( 3, \frac{\pi}{2} \right)", r"(3, \pi/2)", r"(\pi/2, 3)"),
        (r"(2, \infty)", r"\left(2,\infty\right)", r"[2, \infty)"),
        ("1, -2", "-2, 1", "1, 2"),
        ("y = 2x + 3", "3 + 2x", "2x"),
        ("x + y = 1", "y + x = 1", "1"),
        (r"\text{Evelyn}", r"\text{evelyn}", r"\text{Carla}"),
        (r"\begin{pmatrix} 1/2 \\ 3 \end{pmatrix}", r"\begin{pmatrix} 0.5 \\ 3 \end{pmatrix}", "3"),
        (r"\frac{14}{3}", "14/3", "4.67"),
        (r"10,\!080", "10080", "10"),
        (r"145^\circ", "145", "14"),
        ("2", r"\sqrt{4}", r"\sqrt{2}"),
        (r"\sin 2x", r"2 \sin x \cos x", r"x\sin 2"),
        ("10", r"\binom{5}{2}", r"\binom{5}{1}"),
    ],
)
@pytest.mark.parametrize("form", [r"So it is $\boxed{{{}}}$.", "The answer is {}.", "Final Answer: ${}$ in all"])
def test_expressions_are_compared_by_value(label, right, wrong, form):
    gold = MATH.read_label(label, ())
    verdicts = [MATH.is_right(stated(MATH, form.format(answer)), gold) for answer in (gold, right, wrong)]
    assert verdicts == [True, True, False]


def test_spellings_of_an_expression_are_one_vote():
    responses = ["The answer is 3√2.", r"\boxed{3 \sqrt2}", r"The side is $3\sqrt{2}$ long.", "Answer: 3 sqrt(2) cm"]
    assert {stated(MATH, response) for response in responses} == {r"3\sqrt{2}"}


@pytest.mark.parametrize(
    ("label", "right", "wrong"),
    [
        ("6", "2(3)", "2(4)"),
        ("20", r"2\binom{5}{2}", r"10\binom{5}{2}"),
        ("30", r"\binom{5}{2}\binom{3}{1}", r"(27)(3)"),
        ("3", r"\log_2(8)", r"\log_3(8)"),
        ("2i", "(1 + i)^2", "2"),
        ("R + r", "r + R", "2r"),
        ("2t", "t + t", "2"),
        ("0.001", "10^-3", "10^3"),
        (r"\frac{x}{3}", "x/3", "0.3333333x"),
        (r"\frac{\sqrt{2}}{2}", r"0.5\sqrt{2}", "0.707107"),
        (r"\sqrt{2} \cdot 10^{-30}", r"10^{-30}\sqrt{2}", r"\sqrt{3} \cdot 10^{-30}"),
        ("2^{2005}", r"2 \cdot 2^{2004}", "2^{2005} + 1"),
        ("4:30", "4:30", "2:15"),
        ("12", "12", "3 4"),
        ("1", "x = 1", "x + 1 = 3"),
        (r"\text{(C)}", "C", "D"),
        (r"x \le 3", r"3 \ge x", "x < 3"),
    ],
)
def test_notation_that_is_easily_misread(label, right, wrong):
    gold = MATH.read_label(rf"\boxed{{{label}}}", ())
    verdicts = [MATH.is_right(stated(MATH, rf"\boxed{{{answer}}}"), gold) for answer in (right, wrong)]
    assert verdicts == [True, False]


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("1/2", "0.5", True),
        ("0.5", r"\frac{2}{4}", True),
        (r"\sqrt{18}", r"3\sqrt{2}", True),
        (r"\binom{5}{2}", "10", True),
        ("1/3", "0.333333", False),
        (r"\sqrt{18}", "4.24", False),
        ("(2,1)", "2,1", True),
        ("(2,1)", "(1,2)", False),
    ],
)
def test_equal_values_are_one_vote(first, second, same):
    assert MATH.same_answer(first, second) is same
    assert MATH.same_answer(second, first) is same


@pytest.fixture
def worker(monkeypatch):
    """A worker of the test's own."""
    worker = symbolic._Worker()
    monkeypatch.setattr(symbolic, "_WORKER", worker)
    yield worker
    worker.stop()


def test_a_formula_with_no_value_in_reach_is_refused_without_a_timeout(worker):
    formulas = ["9^{9^{9^9}}", "1000000!", "99999!", "e^{e^{e^{e^9}}}", r"\frac{1}{0}", "0^{-1}", "2^" * 90 + "2"]
    formulas += ["(" * 90 + "1", "(" * 90 + "1" + ")" * 90]
    assert worker.ask("1+1") == "2"
    process = worker.process
    for formula in formulas:
        answer = stated(MATH, rf"\boxed{{{formula}}}")
        assert not any(MATH.is_right(answer, label) for label in "0129")
    assert worker.process is process


def test_a_slow_formula_is_stopped_in_any_thread_and_the_next_is_scored(worker, monkeypatch):
    monkeypatch.setattr(symbolic, "_SECONDS", 2)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(MATH.is_right, "((9^{9999})^{9999})^{9999}", "1").result(timeout=120) is False
        assert worker.process is None
        assert pool.submit(MATH.is_right, r"\sqrt{49}", "7").result(timeout=120) is True


def test_threads_get_their_own_replies():
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: stated(MATH, rf"\boxed{{{n}^2}}"), range(20))
    assert list(answers) == [str(n * n) for n in range(20)]


def test_a_broken_install_is_an_error_and_not_a_wrong_answer(worker, monkeypatch, tmp_path):
    (tmp_path / "math_verify.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ImportError, match="math-verify did not load"):
        MATH.is_right(r"\sqrt{64}", "8")


def test_plain_numbers_start_no_worker(worker):
    responses = ["The answer is $1,250.50.", r"\boxed{\frac12}", "Answer: 90 / 4", r"\boxed{x = 6}"]
    assert [MATH.is_right(stated(MATH, response), "0.5") for response in responses] == [False, True, False, False]
    assert worker.process is None


def test_scoring_imports_no_sympy_and_prints_nothing():
    program = (
        "import sys; from selfinstruct.tasks.answers.expressions import equal_in_value as equal;"
        "print(equal('2x', 'x+x'), equal('2x', '}{'), 'sympy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-X", "dev", "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True False False\n", "")


@pytest.mark.parametrize("cell", ["many", "n/a", "12 apples", "5kg", "2020-01-05", "1,5", "3-4", "?"])
def test_a_label_that_is_no_value_is_refused(cell):
    with pytest.raises(ValueError, match="kind: text"):
        MATH.read_label(cell, ())


def test_a_boxed_solution_holds_the_label_and_the_rationale():
    cell = r"Halve it to get $\boxed{\frac{\pi}{2}}$."
    assert (MATH.read_label(cell, ()), MATH.rationale_in_label(cell)) == (r"\frac{\pi}{2}", cell)
    assert MATH.wrong_labels(Example("x", {}, r"\frac{\pi}{2}")) == ()


def test_working_that_was_cut_off_has_no_result():
    assert stated(MATH, "She has 3 boxes of 12", finish_reason="length") is None
    assert stated(MATH, "The answer is 36, as 3 boxes", finish_reason="length") == "36"
    assert stated(MATH, " 36", finish_reason="length") == "36"
    assert stated(MATH, "She has 36.\n\nQuestion: Ben has 2.\nResponse: He", finish_reason="length") == "36"


def test_random_sums_have_their_exact_value():
    generator = random.Random(0)
    for _ in range(100):
        a, b, c, d = (generator.randint(1, 30) for _ in range(4))
        answer = stated(MATH, rf"\boxed{{-\frac{{{a}}}{{{b}}} + {c} \cdot {d}^2}}")
        assert Fraction(answer) == -Fraction(a, b) + c * d**2
